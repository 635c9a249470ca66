"""Two rankers to play with. Their pages are merged as real ones are, and never logged."""

from rankloop.online.interleaving import Page, interleave

RANKINGS = {
    "popular": [
        *("Margherita pizza", "Cheeseburger", "Chicken curry", "Lasagne", "Fish and chips"),
        *("Pad thai", "Pancakes", "Greek salad"),
    ],
    "light": [
        *("Greek salad", "Miso soup", "Chicken curry", "Summer rolls", "Gazpacho"),
        *("Lentil dal", "Pad thai", "Margherita pizza"),
    ],
}


def new_page() -> Page:
    return interleave(RANKINGS, k=7)
