#!/usr/bin/env python3
"""Runs one SQL file on the tables of `profiler export --format parquet`, and prints CSV."""

import argparse
import csv
import glob
import json
import sys
from collections.abc import Sequence
from pathlib import Path

TABLES = ("captures", "stacks")

Row = dict[str, object]


def on_duckdb(tables: str, query: str, parameters: Sequence[str]) -> list[Row]:
    import duckdb

    connection = duckdb.connect()
    for table in TABLES:
        files = f"{glob.escape(tables)}/{table}/*.parquet"
        connection.read_parquet(files, union_by_name=True).create_view(table)
    cursor = connection.execute(query, parameters)
    names = [column[0] for column in cursor.description]
    return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]


def on_spark(tables: str, query: str, parameters: Sequence[str]) -> list[Row]:
    from pyspark.sql import SparkSession

    spark = SparkSession.builder.appName("profilerd query").getOrCreate()
    for table in TABLES:
        spark.read.parquet(f"{tables}/{table}", mergeSchema=True).createTempView(table)
    return [row.asDict() for row in spark.sql(query, args=list(parameters)).collect()]


def as_cell(value: object) -> object:
    """Keeps a name from running as a spreadsheet's formula, or steering a terminal."""
    if not isinstance(value, str):
        return value
    text = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", help="the folder that holds captures/ and stacks/")
    parser.add_argument("sql", type=Path, help="a file such as fleet/sql/top_causes.sql")
    parser.add_argument("parameters", nargs="*", help="a value for each ? in it")
    parser.add_argument("--spark", action="store_true", help="use Spark in place of DuckDB")
    parser.add_argument("--json", action="store_true", help="print JSON")
    arguments = parser.parse_args()
    run = on_spark if arguments.spark else on_duckdb
    try:
        query = arguments.sql.read_text(encoding="utf-8-sig")
        rows = run(arguments.tables, query, arguments.parameters)
    except ModuleNotFoundError as error:
        sys.exit(f"query.py: {error}; run `pip install {error.name}`")
    except Exception as error:  # noqa: BLE001 - each engine has its own, and says what is wrong.
        sys.exit(f"query.py: {error}")
    if arguments.json:
        print(json.dumps(rows, default=str))
    elif rows:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(rows[0])
        writer.writerows([as_cell(value) for value in row.values()] for row in rows)


if __name__ == "__main__":
    main()
