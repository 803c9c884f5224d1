"""Gives DuckDB the tables of Parquet datasets. A capture becomes such a dataset first."""

from __future__ import annotations

import contextlib
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from optap import command
from optap.command import OptapError

if TYPE_CHECKING:
    import duckdb
    import pyarrow

TABLES = (
    *("runs", "steps", "ops", "tensors", "kernels", "copies", "collectives", "stacks"),
    *("samples", "stalls", "counters", "allocations", "findings", "ranges"),
)
PART = "part.parquet"
EXAMPLES = {file.stem: file for file in sorted(Path(__file__).with_name("queries").glob("*.sql"))}


def example(name: str) -> str:
    if name not in EXAMPLES:
        raise OptapError(f"no example is named {name}; there are {', '.join(EXAMPLES)}")
    return EXAMPLES[name].read_text(encoding="utf-8")


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def tables_in(query: str) -> list[str]:
    """Returns the tables that the query may read. One that names none, as SHOW does, gets all."""
    words = set(re.findall(r"\w+", query.lower()))
    return [table for table in TABLES if table in words] or list(TABLES)


def partitions(dataset: Path) -> list[Path]:
    """Lists the ranks that are whole, as "run=RUN/rank=N"."""
    runs = dataset / "runs"
    return sorted(file.parent.relative_to(runs) for file in runs.glob(f"run=*/rank=*/{PART}"))


def is_dataset(path: Path) -> bool:
    return any(path.glob(f"runs/run=*/rank=*/{PART}"))


def dataset_of(
    path: str,
    selection: Sequence[str],
    scratch: Path,
    tables: Sequence[str] = TABLES,
    on_terminal: bool = False,
) -> Path:
    """Returns `path` if it is a dataset, and otherwise converts it into the folder `scratch`."""
    if is_dataset(Path(path)):
        if selection:
            raise OptapError(f"{path} is Parquet already, so use WHERE instead of {selection[0]}")
        return Path(path)
    options = ["--to=parquet", "--quiet", "--force", f"--tables={','.join(tables)}", *selection]
    command.run("convert", *options, f"--output={scratch}", "--", path, on_terminal=on_terminal)
    return scratch


def add_view(connection: duckdb.DuckDBPyConnection, table: str, files: list[Path]) -> None:
    # The links and the partitions have plain names, but the temporary folder may have any.
    names = (re.sub(r"[*?[]", r"[\g<0>]", str(file)).replace("'", "''") for file in files)
    connection.execute(
        f"""CREATE VIEW {table} AS SELECT run, rank, * EXCLUDE (run, rank)
        FROM read_parquet(['{"', '".join(names)}'], hive_partitioning = true,
                          hive_types = {{'run': VARCHAR, 'rank': INTEGER}})"""
    )


@contextlib.contextmanager
def connect(
    datasets: Sequence[Path], query: str, scratch: Path
) -> Iterator[duckdb.DuckDBPyConnection]:
    """Has a view for each table that `query` needs. A rank that is there twice counts once."""
    import duckdb

    with tempfile.TemporaryDirectory(dir=scratch) as name:
        holders: dict[Path, Path] = {}
        for number, dataset in enumerate(datasets):
            # DuckDB would take a folder such as "rank=3" above the dataset for a partition.
            link = Path(name, str(number))
            link.symlink_to(dataset.absolute())
            holders |= dict.fromkeys(partitions(dataset), link)
        settings: dict[str, str | bool | int | float | list[str]] = {
            "temp_directory": str(Path(name, "spill")),
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,
        }
        lacking = {}
        try:
            with duckdb.connect(config=settings) as connection:
                connection.execute("SET enable_progress_bar = false")
                for table in tables_in(query):
                    files = [holder / table / rank / PART for rank, holder in holders.items()]
                    if absent := [file for file in files if not file.exists()]:
                        lacking[table] = absent[0].resolve()
                    else:
                        add_view(connection, table, files)
                yield connection
        except duckdb.Error as error:
            for table, file in lacking.items():
                if f"Table with name {table} does".lower() in str(error).lower():
                    raise OptapError(f"{file} is missing; convert again without --tables") from None
            raise OptapError(str(error)) from None


def as_arrow(result: duckdb.DuckDBPyRelation | None) -> pyarrow.Table:
    """A sum of integers has 128 bits, which pandas would hold as objects, so it gets 64."""
    import pyarrow

    if result is None:  # The statement was no query.
        return pyarrow.table({})
    is_wide = [str(kind) == "HUGEINT" for kind in result.types]
    table = result.to_arrow_table()
    for index in (index for index, wide in enumerate(is_wide) if wide):
        with contextlib.suppress(pyarrow.ArrowInvalid):
            narrow = table.column(index).cast(pyarrow.int64())
            table = table.set_column(index, table.column_names[index], narrow)
    return table
