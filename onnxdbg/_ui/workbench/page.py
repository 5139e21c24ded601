"""A report as one HTML file: the workbench, and its questions with their answers packed inside."""

import base64
import gzip
import json
from html import escape

from onnxdbg._analysis.report import ReportRecord
from onnxdbg._ui.workbench import assets
from onnxdbg._ui.workbench.recorder import recorded_replies

_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline' 'wasm-unsafe-eval' blob:; "
    "worker-src blob:; style-src 'unsafe-inline'; img-src data:"
)
_PAGE = """<!doctype html>
<html lang="en" class="follows-system">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>html, body, #report {{ height: 100%; margin: 0; color-scheme: light dark }}</style>
</head>
<body>
<div id="report"><pre style="margin: 1em; white-space: pre-wrap">{text}</pre></div>
<script id="replies" type="text/plain">{replies}</script>
<script>{script}</script>
<template id="notices">{notices}</template>
</body>
</html>
"""


def report_page(report: ReportRecord) -> str:
    replies = json.dumps(recorded_replies(report), separators=(",", ":"))
    packed = gzip.compress(replies.encode(), compresslevel=6, mtime=0)
    return _PAGE.format(
        policy=_POLICY,
        title=escape(f"{report.headline} in {report.model.name}"),
        text=escape(str(report)),
        replies=base64.b64encode(packed).decode("ascii"),
        script=(assets.FOLDER / "page.js").read_text(encoding="utf-8"),
        notices=escape((assets.FOLDER / "NOTICES.txt").read_text(encoding="utf-8")),
    )
