"""Three nodes for ComfyUI. A file in its custom_nodes folder needs only `from vramscope.comfyui import *`."""

from __future__ import annotations

import secrets
import sys
import time
from pathlib import Path
from typing import Any

from . import _command
from ._api import start, stop
from ._library import Error

__all__ = ["NODE_CLASS_MAPPINGS", "NODE_DISPLAY_NAME_MAPPINGS"]

_reports: dict[str, Path] = {}


class _AnyType(str):
    """ComfyUI refuses a link whose types differ, and this one differs from none."""

    def __ne__(self, other: object) -> bool:
        return False


_ANY = _AnyType("*")


def _new_path(suffix: str) -> Path:
    import folder_paths

    folder = Path(folder_paths.get_output_directory(), "vramscope")
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}{suffix}"


def _web_server() -> Any:
    return getattr(getattr(sys.modules.get("server"), "PromptServer", None), "instance", None)


async def _send_report(request: Any) -> Any:
    from aiohttp import web

    path = _reports.get(request.match_info["name"])
    if path is None:
        raise web.HTTPNotFound
    return web.FileResponse(path)


def _url_of(report: Path) -> str:
    server = _web_server()
    if server is None:
        return report.absolute().as_uri()
    _reports[report.name] = report
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(server.address, server.address)
    return f"http://{f'[{host}]' if ':' in host else host}:{server.port}/vramscope/{report.name}"


class _Node:
    CATEGORY = "vramscope"
    FUNCTION = "run"
    OUTPUT_NODE = True

    @classmethod
    def IS_CHANGED(cls, **inputs: object) -> float:
        """NaN equals nothing, so ComfyUI runs the node for each prompt."""
        return float("nan")


class Start(_Node):
    DESCRIPTION = "Starts recording GPU memory. What takes its output runs afterwards."
    RETURN_TYPES = (_ANY,)
    RETURN_NAMES = ("value",)

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        options = {
            "enabled": (["all", "state", "none"],),
            "context": (["all", "alloc", "state", "none"],),
            "stacks": (["python", "all"],),
            "max_entries": ("INT", {"default": 100_000, "min": 0, "max": 10_000_000, "step": 1000}),
        }
        return {"required": {"value": (_ANY,), **options}}

    def run(self, value: object, enabled: str, context: str, stacks: str, max_entries: int) -> tuple[object]:
        import torch

        if torch.cuda.get_allocator_backend() == "cudaMallocAsync":
            raise Error("cudaMallocAsync cannot be observed: start ComfyUI with --disable-cuda-malloc")
        _command.ensure_aggregator()
        start(enabled, context, stacks, max_entries)
        return (value,)


class End(_Node):
    DESCRIPTION = "Stops recording once its input is ready, and saves the snapshot."
    RETURN_TYPES = ("STRING", _ANY)
    RETURN_NAMES = ("snapshot_path", "value")

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        return {"required": {"value": (_ANY,)}}

    def run(self, value: object) -> dict[str, Any]:
        path = _new_path(".pickle")
        stop(path)
        return {"ui": {"text": [str(path)]}, "result": (str(path), value)}


class Visualize(_Node):
    DESCRIPTION = "Makes a report of a snapshot, and gives its URL."
    RETURN_TYPES = ("STRING",)
    RETURN_NAMES = ("report_url",)

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        return {"required": {"snapshot_path": ("STRING", {"default": ""})}}

    def run(self, snapshot_path: str) -> dict[str, Any]:
        report = _new_path(".html")
        _command.run("report", f"--output={report}", "--", snapshot_path)
        url = _url_of(report)
        print(f"vramscope: the report is at {url}")
        return {"ui": {"text": [url]}, "result": (url,)}


NODE_CLASS_MAPPINGS = {"VramscopeStart": Start, "VramscopeEnd": End, "VramscopeVisualize": Visualize}
NODE_DISPLAY_NAME_MAPPINGS = {
    "VramscopeStart": "Start recording GPU memory",
    "VramscopeEnd": "End recording GPU memory",
    "VramscopeVisualize": "Visualize GPU memory",
}

if _web_server() is not None:
    _web_server().routes.get("/vramscope/{name}")(_send_report)
