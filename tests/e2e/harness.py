"""Real processes for tests and benchmarks: the command, an aggregator on loopback, and jobs."""

import contextlib
import json
import os
import pickle
import signal
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("VRAMSCOPE_BUILD") or ROOT / "build")
TOOLS = Path(os.environ.get("VRAMSCOPE_TOOLS") or Path.home() / ".cache/vramscope-tools")
VRAMSCOPE = BUILD / "bin/vramscope"
PUPPET = BUILD / "tests/puppet"
SIMPYTHON = TOOLS / "torch/bin/simpython"
PROGRAMS = ROOT / "tests/programs"
TRAIN = ROOT / "tests/workloads/train.py"
MIB = 1 << 20


def environment(**extra):
    """Ours, less whatever would name a server, a job or a rank."""
    foreign = (
        "VRAMSCOPE_",
        "SLURM_",
        "TORCHELASTIC_",
        "PMI",
        "OMPI_",
        "RANK",
        "JOB_COMPLETION",
        "PYTORCH_",
        "PYTHONPATH",
    )
    kept = {key: value for key, value in os.environ.items() if not key.startswith(foreign)}
    ours = {"LD_LIBRARY_PATH": BUILD / "simcuda", "VRAMSCOPE_CACHE": BUILD / "adapters"}
    return {key: str(value) for key, value in {**kept, **ours, **extra}.items()}


def vramscope(*arguments, status=0, env=None, **options):
    """Runs the command, and checks its exit status."""
    command = [str(part) for part in (VRAMSCOPE, *arguments)]
    done = subprocess.run(
        command, env=environment(**(env or {})), capture_output=True, text=True, timeout=240, **options
    )
    assert done.returncode == status, (done.returncode, done.stdout, done.stderr)
    return done


def json_of(*arguments, **options):
    return json.loads(vramscope(*arguments, "--json", **options).stdout)


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


def load(path):
    return pickle.loads(Path(path).read_bytes())


def save(path, value, protocol=4):
    path.write_bytes(pickle.dumps(value, protocol))
    return path


def uploader_of(job):
    """`vramscope run` adopts it."""
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{entry}/stat") as stat:
            fields = stat.read().split()
            if fields[1] == "(vramscope-uploa)" and fields[3] == str(job.process.pid):
                return int(entry)
    raise AssertionError("the job has no uploader")


class Job:
    """A puppet under `vramscope run`."""

    def __init__(self, command, env, is_python):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen(
            [str(part) for part in command],
            env=environment(**env),
            text=True,
            start_new_session=True,
            **pipes,
        )
        self.is_python = is_python

    def send(self, line):
        self.process.stdin.write((json.dumps(line) if self.is_python else line) + "\n")
        self.process.stdin.flush()

    def attempt(self, line):
        self.send(line)
        answer = self.process.stdout.readline()
        assert answer, self.process.stderr.read()
        return json.loads(answer)

    def do(self, line):
        answer = self.attempt(line)
        assert not (isinstance(answer, dict) and "error" in answer), answer
        return answer

    def finish(self, status=0):
        """Returns what it wrote to standard error."""
        errors = self.process.communicate(timeout=120)[1]
        assert self.process.returncode == status, errors
        return errors

    def kill(self):
        if self.process.poll() is None:
            self.process.kill()
            # The job dies with `run`. Closing its input any sooner would have it killed in mid-exit.
            self.process.wait()
            self.process.communicate()


class Server:
    """An aggregator on free ports, which it keeps across restarts. It ends the jobs that it started."""

    def __init__(self, folder, *flags):
        self.folder, self.data, self.flags, self.jobs = folder, folder / "data", flags, []
        self.grpc = self.http = "127.0.0.1:0"
        self.start()

    def start(self):
        command = [VRAMSCOPE, "serve", "--data", self.data, "--grpc", self.grpc, "--http", self.http]
        self.process = subprocess.Popen(
            [*command, *self.flags], env=environment(), stdout=subprocess.PIPE, text=True
        )
        printed = dict(self.process.stdout.readline().split() for _ in range(3))
        self.grpc, self.url = printed["grpc"], printed["http"].rstrip("/")
        self.http = self.url[len("http://") :]

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        self.process.communicate(timeout=60)
        assert self.process.returncode == (0 if number == signal.SIGTERM else -number)

    def close(self):
        for job in self.jobs:
            job.kill()
        if self.process.poll() is None:
            self.stop()

    def cli(self, command, *arguments, **options):
        return vramscope(command, "--server", self.grpc, *arguments, **options)

    def json(self, command, *arguments, **options):
        return json_of(command, "--server", self.grpc, *arguments, **options)

    def export(self, *selection):
        self.cli("export", *selection, "-o", self.folder / "export.pickle")
        return load(self.folder / "export.pickle")

    def fetch(self, path, method="GET", headers=None):
        """Returns the status and the body."""
        request = urllib.request.Request(self.url + path, method=method, headers=headers or {})
        try:
            response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60)
        except urllib.error.HTTPError as error:
            response = error
        with contextlib.closing(response):
            return response.status, response.read()

    def launch(self, name, *flags, command=(PUPPET,), **env):
        run = [VRAMSCOPE, "run", "--server", self.grpc, "--job", name, *flags, "--", *command]
        self.jobs.append(Job(run, env, command[0] != PUPPET))
        return self.jobs[-1]

    def launch_torch(self, name, *flags, **env):
        job = self.launch(name, *flags, command=(SIMPYTHON, PROGRAMS / "puppet.py"), **env)
        job.do(
            "import torch, vramscope\nempty = lambda size: torch.empty(size, dtype=torch.uint8, device='cuda')"
        )
        return job
