"""The page for an offline estimate from a click log."""

from rankloop.core.results import Paragraph
from rankloop.core.stats import Estimate
from rankloop.online.feedback.offline.result import OfflineEstimate
from rankloop.reports.clicks import curve_plots
from rankloop.reports.evaluation import interval_plot
from rankloop.reports.page import Section, page
from rankloop.reports.plots import shorten


def render(result: OfflineEstimate) -> str:
    subtitle = ", ".join(shorten(system.name, 60) for system in result.systems)
    inputs = Section("What was read", [Paragraph(text, "note") for text in result.inputs])
    quality, bias = sections(result)
    quality = Section(quality.title, [*result.verdict(), *quality.parts])
    return page("Offline estimate", subtitle, [quality, bias, inputs])


def sections(result: OfflineEstimate) -> tuple[Section, Section]:
    names = list(result.queries_by_metric)
    means = {system.name: [system.metrics[name] for name in names] for system in result.systems}
    changes: dict[str, list[Estimate]] = {}
    for test in result.comparisons:
        name = f"{shorten(test.treatment)} − {shorten(test.control)}"
        changes.setdefault(name, []).append(Estimate(test.difference, test.low, test.high))
    plots = [
        interval_plot(names, means, "estimate", "Each order's estimate, with its 95% interval."),
        interval_plot(names, changes, "difference", "Differences on the same searches."),
    ]
    return (
        Section("How the orders would do", [*plots, *result.tables(), *result.footnotes()]),
        Section("Position bias", list(curve_plots(result.curves))),
    )
