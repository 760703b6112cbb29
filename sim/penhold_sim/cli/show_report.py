"""A report on the terminal, and in the files that the user asked for."""

from pathlib import Path

from penhold.support.files import atomic_write
from penhold_sim.cli.output import command_line, echo
from penhold_sim.render.report_text import layers_text, summary_text
from penhold_sim.render.terminal import shortened as shortened
from penhold_sim.results.report import Report


def write_files(report: Report, page: Path | None, trace: Path | None, csv: Path | None) -> None:
    contents = {}
    if page:
        from penhold_sim.render.report_page import report_page

        contents[page] = report_page(report, command_line()).encode(errors="replace")
    if trace:
        from penhold_sim.render.perfetto import to_perfetto

        contents[trace] = to_perfetto(report)
    if csv:
        from penhold.support.tables import to_csv

        rows = report.layer_rows()
        contents[csv] = to_csv([rows[0].keys(), *(row.values() for row in rows)]).encode()
    for path, content in contents.items():
        with atomic_write(path) as file:
            file.write(content)


def print_layers(report: Report) -> None:
    echo(layers_text(report))


def print_summary(report: Report) -> None:
    echo(summary_text(report))
