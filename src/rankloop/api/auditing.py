"""`rl.audit`."""

from collections.abc import Sequence
from dataclasses import replace

from rankloop.core.data import RankingData
from rankloop.core.errors import InputError
from rankloop.core.files import PathLike, refuse_overwriting
from rankloop.core.words import listed
from rankloop.ranking.auditing import Audit, audit_data
from rankloop.ranking.auditing.cleaning import write_cleaned
from rankloop.readers.columns import named, why_not_a_feature
from rankloop.readers.judgments import Judgments, read
from rankloop.readers.labels import LabelKind
from rankloop.readers.tables import Source, first_columns, sources_of
from rankloop.readers.writers import format_of


def audit(
    data: Judgments,
    *,
    test: Judgments | None = None,
    clean: PathLike | None = None,
    query: str | None = None,
    doc: str | None = None,
    label: str | None = None,
    label_kind: LabelKind | None = None,
    ignore: Sequence[str] = (),
    use: Sequence[str] = (),
    seed: int = 0,
) -> Audit:
    """Say what is wrong with a table of judgments, the most harmful first.

    Args:
        test: A second table, to check for shared queries, absent columns and drift.
        clean: Where to write the table without its leaks, constants and copied columns.
        query, doc, label, label_kind, ignore, use: As for `read`.
        seed: Chooses the rows behind histograms, correlations and drift.
    """
    ignore, use = listed(ignore), listed(use)
    source = None if clean is None else _table_to_clean(data, test, clean)
    # Columns that are never features are held too, since they would leak in other tools.
    keep = [name for name in _columns(data) if why_not_a_feature(name) and not named(ignore, name)]
    table = read(
        data,
        query=query,
        doc=doc,
        label=label,
        label_kind=label_kind,
        ignore=ignore,
        keep=keep,
        use=use,
        labels="optional",
    )
    other = test
    if other is not None and not isinstance(other, RankingData):
        # A test table often lacks the labels, or the very columns that are to be ignored.
        present = _columns(other)
        other = read(
            other,
            query=query,
            doc=doc if doc and named(present, doc) else None,
            label=label if label and named(present, label) else None,
            label_kind=label_kind,
            ignore=[name for name in ignore if named(present, name)],
            use=[name for name in (*table.schema.categories, *use) if named(present, name)],
            labels="optional",
        )
    result = audit_data(table, other=other, seed=seed)
    if source is None or clean is None:
        return result
    return replace(result, cleaned=write_cleaned(source, clean, table, result.findings, ignore))


def _sources(data: Judgments | None) -> list[Source]:
    return [] if data is None or isinstance(data, RankingData) else sources_of(data)


def _columns(data: Judgments) -> list[str]:
    """The columns with which every one of the tables begins."""
    first, *others = [first_columns(source) for source in _sources(data)] or [[]]
    return [name for name in first if all(name in other for other in others)]


def _table_to_clean(data: Judgments, test: Judgments | None, out: PathLike) -> Source:
    """Refuse what cannot be written before the work is done."""
    sources = _sources(data)
    if len(sources) != 1:
        raise InputError(
            "--clean writes one table's own rows again. Give it one file, or one pandas, Polars "
            "or Arrow table."
        )
    refuse_overwriting(out, [*sources, *_sources(test)])
    format_of(out)
    return sources[0]
