#!/usr/bin/env python3
"""Adds a folder or a bucket of captures to the tables of `profiler export --format parquet`."""

import argparse
import itertools
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.parquet as pq
from pyspark import SparkFiles, StorageLevel, TaskContext
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, Row, SparkSession, Window
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StringType, StructType

FILES_IN_A_BATCH = 64
# Twice the most that a phone's daemon writes.
MAX_FILE_BYTES = 256 << 20
UNREAD = "unread"


class Piece(NamedTuple):
    """Some of one table's rows, from one run of `profiler`."""

    table: str
    schema: StructType
    rows: list[dict[str, Any]]


def unread_piece(reasons: dict[str, str]) -> Piece:
    schema = StructType().add("file", StringType()).add("error", StringType())
    return Piece(UNREAD, schema, [{"file": file, "error": why} for file, why in reasons.items()])


def read_pieces(table_folder: Path, batch: str, sources: dict[str, str]) -> Iterator[Piece]:
    for part in table_folder.glob("*.parquet"):
        file = pq.ParquetFile(part)
        schema = from_arrow_schema(file.schema_arrow).add("batch", StringType())
        for group in file.iter_batches():
            rows = group.to_pylist(maps_as_pydicts="lossy")
            for row in rows:
                row["batch"] = batch
                if "file" in row:
                    row["file"] = sources[row["file"]]
            yield Piece(table_folder.name, schema, rows)


def export_batch(program: str, batch: str, files: Iterable[Row]) -> Iterator[Piece]:
    with tempfile.TemporaryDirectory() as scratch:
        # Numbers stand for the names, which could be anything.
        sources = {}
        for number, file in enumerate(files):
            sources[f"{number:06}.data"] = file.path
            Path(scratch, f"{number:06}.data").write_bytes(file.content)
        command = [program, "export", "--format", "parquet", "-o", "tables", *sources]
        run = subprocess.run(command, cwd=scratch, capture_output=True, text=True, check=False)
        lines = run.stderr.splitlines()
        prefix = "profiler: skipped: "
        skipped = [line.removeprefix(prefix) for line in lines if line.startswith(prefix)]
        if run.returncode != 0 and len(skipped) < len(sources):
            raise RuntimeError(f"profiler failed on {list(sources.values())}: {run.stderr}")
        yield unread_piece(
            {
                path: line.replace(name, "it")
                for name, path in sources.items()
                for line in skipped
                if name in line
            }
        )
        for table in ("captures", "stacks"):
            yield from read_pieces(Path(scratch, "tables", table), batch, sources)


def export_partition(program_name: str, files: Iterator[Row]) -> Iterator[Piece]:
    context = TaskContext.get()
    partition = context.partitionId() if context else 0
    for number, first in enumerate(files):
        batch = itertools.chain([first], itertools.islice(files, FILES_IN_A_BATCH - 1))
        yield from export_batch(SparkFiles.get(program_name), f"{partition}-{number}", batch)


def add_to(spark: SparkSession, rows: DataFrame, folder: str) -> None:
    try:
        known = spark.read.schema("capture STRING").parquet(folder)
        rows = rows.join(known, "capture", "left_anti")
    except AnalysisException as error:
        if error.getCondition() != "PATH_NOT_FOUND":
            raise
    rows.write.mode("append").parquet(folder, compression="zstd")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("captures", help="a folder or a bucket of captures and summaries")
    parser.add_argument("tables", help="where captures/ and stacks/ are, or are to be")
    parser.add_argument("--profiler", required=True, type=Path, help="built for the executors")
    arguments = parser.parse_args()
    spark = SparkSession.builder.appName("profilerd export").getOrCreate()
    spark.sparkContext.addFile(str(arguments.profiler.resolve()))
    program_name = arguments.profiler.resolve().name

    reader = spark.read.format("binaryFile").option("recursiveFileLookup", "true")
    files = reader.load(arguments.captures)
    is_readable = sql.col("length") <= MAX_FILE_BYTES
    contents = files.where(is_readable).select("path", "content")
    pieces = contents.rdd.mapPartitions(lambda part: export_partition(program_name, part))
    pieces.persist(StorageLevel.DISK_ONLY)

    def table(name: str) -> DataFrame | None:
        own = pieces.filter(lambda piece: piece.table == name)
        schemas = own.map(lambda piece: piece.schema).take(1)
        rows = own.flatMap(lambda piece: piece.rows)
        return spark.createDataFrame(rows, schemas[0]) if schemas else None

    captures = table("captures")
    stacks = table("stacks")
    if captures is not None:
        # A capture may be there twice, or with its summary.
        copies = Window.partitionBy("capture").orderBy("is_summary", "batch")
        ranked = captures.withColumn("copy", sql.row_number().over(copies))
        captures = ranked.where("copy = 1").drop("copy")
        # Stacks go first, so that a capture is never there without them.
        if stacks is not None:
            stacks = stacks.join(captures, ["capture", "batch"], "left_semi")
            add_to(spark, stacks.drop("batch"), f"{arguments.tables}/stacks")
        add_to(spark, captures.drop("batch"), f"{arguments.tables}/captures")

    too_large = sql.lit(f"it has over {MAX_FILE_BYTES >> 20} MB").alias("error")
    unread = files.where(~is_readable).select(sql.col("path").alias("file"), too_large)
    refused = table(UNREAD)
    unread = unread if refused is None else unread.union(refused)
    unread.write.mode("overwrite").json(f"{arguments.tables}/{UNREAD}")
    print(f"{unread.count()} files could not be read: see {arguments.tables}/{UNREAD}")
    sys.exit(0 if captures is not None else 1)


if __name__ == "__main__":
    main()
