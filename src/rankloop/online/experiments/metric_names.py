"""What the name of a column says about it as a metric."""

import re

_UNWELCOME = re.compile(
    r"(^|_)(latency|errors?|refund(s|ed)?|churn(ed)?|bounced?s?|cancel\w*|crash\w*|complaints?"
    r"|unsubscribe[sd]?|abandon\w*|dislikes?|hides?|timeouts?|failures?|load_time|ms|costs?|delays?"
    r"|uninstall\w*|opt(ed)?_?outs?|reformulat\w*|response_time|skips?|spam)($|_)"
)
# These hold a word that is welcome, or one that negates, and are unwelcome all the same.
_UNWELCOME_PHRASE = re.compile(
    r"(^|_)((zero|no|null|empty)_(click|result|hit)|(time|seconds|secs|days)_to_(?!churn|cancel))"
    r"|(^|(first|click|clicked|mean|avg|average)_)(rank|position)$"
)
_OF_ASSIGNMENT = re.compile(
    r"(^|_)(arm|assigned|assignment|bucket|cell|cohort|exposed|group|hash|random|salt|seed|treated"
    r"|treatment|variant|version)(_(flag|index|no|num|number|value))?$"
)
_NEGATED = re.compile(
    r"(^|_)(no|not|non|without|free|saved|savings?|to_(churn|cancel\w*)|watch\w*|dwell|play\w*"
    r"|view\w*)($|_)"
)
_MOMENT = re.compile(r"_(at|date|timestamp|ts)$")
_EARLIER = re.compile(r"^(pre|prior|before)_|_(pre|prior|before)$")


def _words(name: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", name).lower()


def is_outcome(name: str) -> bool:
    """A user's bucket differs between the arms by design, and would always win."""
    return not any(kind.search(_words(name)) for kind in (_EARLIER, _MOMENT, _OF_ASSIGNMENT))


def is_unwelcome(name: str) -> bool:
    words = _words(name)
    is_plainly_so = _UNWELCOME.search(words) and not _NEGATED.search(words)
    return bool(is_plainly_so or _UNWELCOME_PHRASE.search(words))
