"""The commands that read stored results, from `verify` to `view`."""

import contextlib
import webbrowser
from pathlib import Path
from typing import Annotated

import typer

from agentgym.cli.terminal import (
    DataOption,
    JsonOption,
    LimitsOption,
    SetOption,
    parse_limits,
    parse_options,
    printable,
)
from agentgym.comparison import api as comparison
from agentgym.comparison.report import SHOWN_TASKS
from agentgym.errors import AgentGymError
from agentgym.evaluation import verification
from agentgym.evaluation.folder import find_results
from agentgym.export import export_episodes
from agentgym.util.progress import ProgressBar
from agentgym.util.redaction import to_json

ResultsArgument = Annotated[
    list[Path], typer.Argument(metavar="RESULTS...", help="Folders from `agentgym eval --out`.")
]
SourcesArgument = Annotated[
    list[Path],
    typer.Argument(metavar="PATH...", help="Runs, results, episode files, or folders of them."),
]
TitleOption = Annotated[str, typer.Option(help="The site's heading.")]
ShownOption = Annotated[int, typer.Option(min=0, help="Transcripts on the site, for each result.")]
TITLE, SHOWN = "Leaderboard", 200
PORT = 8300


def verify(
    results: ResultsArgument,
    options: SetOption = None,
    data: DataOption = None,
    limits: LimitsOption = None,
    trust: Annotated[
        bool, typer.Option("--trust", help="Load the code and call the models that they name.")
    ] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Fail if one is unverified.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Replay the recorded actions, and confirm each reward."""
    given = parse_options(options)
    checked_limits, rows = parse_limits(limits, verification.LIMITS), []
    with ProgressBar() as bar:
        for folder in find_results(results):
            report = folder.report()
            if report.status in ("skipped", "failed") and not (report.result or report.games):
                continue
            bar.start(printable(report.title), report.setup.planned)
            own = {k: v for k, v in given.items() if k in ("runtime", *report.setup.options)}
            own = {**(verification.moved_files(report, data) if data else {}), **own}
            verdict = verification.verify(
                folder, own, trust=trust, limits=checked_limits, on_episode=bar.advance
            )
            rows.append((folder, verdict))
    statuses = {verdict.status for _, verdict in rows} or {"unverified"}
    worst = next(each for each in ("failed", "unverified", "verified") if each in statuses)
    if as_json:
        found = [{"path": str(folder.path), **verdict.model_dump()} for folder, verdict in rows]
        print(to_json({"status": worst, "results": found}).decode(), end="")
    else:
        for folder, verdict in rows:
            line = f"{verdict.status}: {folder.path}, {verdict.replayed} episodes replayed"
            line += f", made by revision {verdict.revision} of its environment"
            print(printable("\n  ".join([line, *verdict.problems])))
    if worst == "failed" or (strict and worst != "verified"):
        raise typer.Exit(1)


def compare(
    a: Annotated[
        str,
        typer.Argument(
            metavar="A",
            help="A result, a model's folder of results, a run, or a folder of runs named seed-N. "
            "RUN:untrained and RUN:before are a run's earlier scores.",
        ),
    ],
    b: Annotated[
        str | None, typer.Argument(metavar="[B]", help="Without it, A's start and its end.")
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A suite's entry, or a run's set. Repeatable."),
    ] = None,
    shown: Annotated[
        int, typer.Option(min=0, help="Won tasks to list for each set, and lost ones.")
    ] = SHOWN_TASKS,
    as_json: JsonOption = False,
) -> None:
    """Give B's paired difference from A, and the tasks that it won and lost."""
    found = comparison.compare(a, b, only=only or ())
    if as_json:
        print(to_json(found).decode(), end="")
        return
    print(printable(found.as_text(shown)))
    if shown and any(each.won or each.lost for each in found.sets):
        print("\nTo open #N: agentgym view FILE, or agentgym play --from FILE --episode N")


def leaderboard(
    results: ResultsArgument,
    out: Annotated[Path, typer.Option(help="The folder for the site.")],
    title: TitleOption = TITLE,
    shown: ShownOption = SHOWN,
    replay: Annotated[
        bool, typer.Option("--verify", help="Replay them now, and trust no stored verdict.")
    ] = False,
) -> None:
    """Make a static site of results, with CSV and Markdown."""
    from agentgym.leaderboard.site import build_site, check_destination

    check_destination(out)
    folders = find_results(results)
    verdicts = {each.path: verification.verify(each) for each in folders} if replay else {}
    cells = build_site(folders, out, title, shown, verdicts)
    unranked = sum(bool(cell.why_unranked) for cell in cells)
    print(printable(f"{out / 'index.html'}: {len(cells)} results, {unranked} of them not ranked"))


def export(
    paths: SourcesArgument,
    out: Annotated[
        Path, typer.Option(help="FILE.jsonl or FILE.jsonl.gz for chat, or FILE.parquet.")
    ],
    label: Annotated[
        str | None, typer.Option(help="Of a run, only these episodes: train, or eval-SET.")
    ] = None,
    successful: Annotated[bool, typer.Option("--successful", help="Only successes.")] = False,
    images: Annotated[bool, typer.Option(help="Put screenshots into the file.")] = True,
    force: Annotated[bool, typer.Option("--force", help="Replace the file.")] = False,
) -> None:
    """Write episodes as chat JSONL or as Parquet."""
    done = export_episodes(
        paths, out, label=label, successful=successful, images=images, replace=force
    )
    counts = f"{done.rows:,} rows from {done.episodes:,} episodes"
    print(printable(f"Wrote {counts} to {out}, and left out {done.left_out:,}."))
    if done.from_evaluations:
        print(f"{done.from_evaluations:,} are from evaluations. Do not train on those.")


def view(
    paths: SourcesArgument,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help=f"By default {PORT}, or a free one if that is taken."),
    ] = None,
    host: Annotated[
        str, typer.Option(help="Off loopback, the address that is printed holds a secret.")
    ] = "127.0.0.1",
    tokenizer: Annotated[
        list[str] | None,
        typer.Option(help="A tokenizer.json, or a model's folder, for episodes without their run."),
    ] = None,
    browse: Annotated[bool, typer.Option("--open", help="Open it in the browser.")] = False,
) -> None:
    """Look at curves and episodes in the browser."""
    from agentgym.viewer.server import ViewerApi, ViewerServer

    api = ViewerApi(paths, tokenizer or ())
    try:
        server = ViewerServer(api, host, PORT if port is None else port)
    except AgentGymError:
        if port is not None:
            raise
        server = ViewerServer(api, host)
    with server.socket, contextlib.suppress(KeyboardInterrupt):
        if not api.sources:
            print("There is no run, result or episode file there yet. New ones will show up.")
        print(printable(f"Viewing at {server.url} (Ctrl-C stops it)"), flush=True)
        if browse:
            webbrowser.open(server.url)
        server.serve_forever()
