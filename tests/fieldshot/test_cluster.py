"""Tests of distributed jobs, on real Ray clusters bound to loopback."""

import shutil
import sqlite3
import subprocess
import time
from contextlib import closing, suppress
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest

import fieldshot
from benchmarks.cluster.nodes import start_local_cluster
from fieldshot.cluster import worker
from fieldshot.cluster.pool import plan_actors
from fieldshot.runtime.models.bundle import open_bundle
from fieldshot.runtime.options import InferenceOptions
from tests.helpers import (
    SHARED_DIRECTORY,
    build_cli_command,
    requires_shared_data,
    run_cli,
    run_failing_cli,
)
from tests.sample_media import write_clip


@requires_shared_data
def test_local_cluster_matches_single_process_output(support, query, tmp_path):
    shutil.copy(SHARED_DIRECTORY / "formats" / "trailcam" / "ocelot.jpg", query)
    write_clip(query / "clip.mp4", ["Pink Wader"] * 10)
    (query / "bad.jpg").write_text("not a photo")
    classifier, outputs = fieldshot.Classifier(support, cache=False), []
    for address in (None, "local"):
        classifier.write(
            query, output_path := tmp_path / f"{address}.jsonl", video=True, joint=True, ray=address
        )
        ray_arguments = ["--ray", address] if address else []
        arguments = "--support", support, "--query", "query", "--format", "jsonl", *ray_arguments
        rows = run_cli(
            "classify", *arguments, "--project", f"{address}.db", status=1, cwd=tmp_path
        ).stdout
        outputs.append((output_path.read_text(), rows))
    assert outputs[0] == outputs[1] and outputs[0][1].count("\n") == 11


def test_two_node_job_survives_killed_worker_driver_and_node(small_bundles, dataset, tmp_path):
    for copy_index in range(12):
        shutil.copytree(dataset, tmp_path / "card" / str(copy_index))
    arguments = (
        "classify",
        "--support",
        dataset,
        "--model",
        small_bundles["esmc"],
        "--query",
        "card",
    )
    run_cli(*arguments, "--out", "plain.csv", "--no-cache", cwd=tmp_path)

    def wait_for_rows(row_count, process):
        """Block until the journal has `row_count` rows, while `process` is still running."""
        while True:
            assert process.poll() is None, process.stderr.read()
            with (
                suppress(sqlite3.OperationalError),
                closing(
                    sqlite3.connect(f"file:{tmp_path}/.ray.csv.run?mode=ro", uri=True)
                ) as journal,
            ):
                if journal.execute("SELECT count(*) FROM predictions").fetchone()[0] >= row_count:
                    return
            time.sleep(0.02)

    def list_workers():
        children = psutil.Process().children(recursive=True)
        return [
            child
            for child in children
            if child.is_running() and child.name().startswith("ray::Worker")
        ]

    with start_local_cluster(2) as nodes:
        command = build_cli_command(
            *arguments, "--out", "ray.csv", "--resume", "--ray", nodes.address
        )
        with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE) as driver:
            wait_for_rows(1, driver)
            listeners = [
                connection
                for process in list_workers()
                for connection in process.net_connections()
                if connection.status == "LISTEN"
            ]
            assert {listener.laddr.ip.removeprefix("::ffff:") for listener in listeners} <= {
                "127.0.0.1",
                "::1",
            }
            list_workers()[0].kill()
            wait_for_rows(400, driver)
            driver.kill()
        assert not (tmp_path / "ray.csv").exists()
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=tmp_path, **pipes) as driver:
            assert any("2 worker(s)" in line for line in driver.stderr)
            nodes.remove_node(next(iter(nodes.worker_nodes)), allow_graceful=False)
            output, messages = driver.communicate(timeout=120)
    assert (driver.returncode, output) == (0, ""), messages
    assert (tmp_path / "ray.csv").read_bytes() == (tmp_path / "plain.csv").read_bytes()


def test_worker_caches_received_bundle_and_reports_missing_mount(
    small_bundles, tmp_path, monkeypatch
):
    monkeypatch.setenv("FIELDSHOT_CACHE", str(tmp_path))
    monkeypatch.setattr(worker, "import_ray", lambda: SimpleNamespace(get=lambda ref: ref))
    monkeypatch.setattr(worker, "set_core_limit", lambda core_count: None)
    bundle = open_bundle(small_bundles["esmc"])
    remote_bundle = replace(bundle, directory=tmp_path / "absent")
    config = worker.WorkerConfig(
        remote_bundle, "cpu", "normal", None, None, InferenceOptions(), None
    )
    for bundle_files in (bundle.read_contents()[1], {}):
        actor = worker.Worker(worker.WorkerObjectRefs(config, bundle_files), 1)
        assert actor._open_bundle().read_contents() == bundle.read_contents()
    with pytest.raises(fieldshot.FieldshotError, match="cannot see /mnt/absent"):
        actor.read_files(worker.Chunk(["/mnt/absent"], "/mnt/absent", None))


def test_plan_actors_allocates_one_per_gpu_or_core_group():
    nodes = [{"CPU": 16, "GPU": 2}, {"CPU": 10}, {"memory": 1}]
    assert plan_actors(nodes, "auto") == [(8, 1), (8, 1), (4, 0), (3, 0), (3, 0)]
    assert plan_actors(nodes, "tensorrt") == [(8, 1), (8, 1)]
    assert sum(core_count for core_count, _ in plan_actors(nodes, "cpu")) == 26
    with pytest.raises(fieldshot.FieldshotError, match="--device cuda"):
        plan_actors(nodes[1:], "cuda")


def test_malformed_ray_address_is_rejected(small_bundles, dataset):
    arguments = (
        "classify",
        "--support",
        dataset,
        "--model",
        small_bundles["esmc"],
        "--query",
        dataset,
    )
    assert "HOST:PORT" in run_failing_cli(*arguments, "--ray", "the-cluster")
