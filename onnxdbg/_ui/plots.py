"""The plots of a report on two models, as SVG that needs no script and follows the theme."""

import math
from collections.abc import Sequence
from html import escape

from onnxdbg._analysis.numerics.distances import percent
from onnxdbg._analysis.report import PLACES_SHOWN, Curve, Layer, Result
from onnxdbg._errors import counted, one_line

_HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 190, 52, 14, 36, 156
WIDE, NARROW = 680, 380
_LINE, _MARKED, _PLAIN = "#2a7fd4", "#d9482b", "#9099a3"
# Errors further below the largest than this many powers of ten lie on the axis.
_DECADES = 4
_MOST_BARS = 400


def plots_of(result: Result, width: int) -> list[str]:
    plots = curve_plot(result.curve) if result.curve else "", layers_plot(result.layers, width)
    return list(filter(None, plots))


def layers_plot(layers: Sequence[Layer], width: int) -> str:
    """Each region's own error as a bar, and the error so far as a line, on a logarithmic axis."""
    if len(layers) < 2:
        return ""
    # Neighbours share a bar where there are too many to draw, and it is the worst one's.
    each = math.ceil(len(layers) / _MOST_BARS)
    groups = (layers[start : start + each] for start in range(0, len(layers), each))
    layers = [max(group, key=lambda one: (_is_first(one), one.own)) for group in groups]
    finite = [e for one in layers for e in (one.own, one.accumulated) if 0 < e < math.inf] or [1.0]
    high = math.floor(math.log10(max(finite))) + 1
    low = max(math.floor(math.log10(min(finite))), high - _DECADES)
    pitch = (width - _LEFT - _RIGHT) / len(layers)

    def height(error: float) -> float:
        if not error < math.inf:
            return _TOP
        share = (math.log10(max(error, 10.0**low)) - low) / (high - low)
        return _BOTTOM - share * (_BOTTOM - _TOP)

    parts = [_level(height(10.0**n), _share(10.0**n), width) for n in range(low, high + 1)]
    line = []
    for number, layer in enumerate(layers):
        x, y, thick = _LEFT + (number + 0.5) * pitch, height(layer.own), min(0.8 * pitch, 24)
        told = f"{layer.label}: adds {_share(layer.own)}, so far {_share(layer.accumulated)}"
        parts.append(
            f'<rect x="{x - thick / 2:.1f}" y="{y:.1f}" width="{thick:.1f}" '
            f'height="{_BOTTOM - y + 1:.1f}" fill="{_MARKED if _is_first(layer) else _PLAIN}">'
            f"<title>{escape(one_line(told))}</title></rect>"
        )
        if _is_first(layer):
            parts.append(_text(x, _BOTTOM + 13, str(layer.rank), "middle", _MARKED))
        line.append((x, height(layer.accumulated)))
    ends = (_shortened(one.label, width // 14) for one in (layers[0], layers[-1]))
    parts += [
        _polyline(line),
        _text(_LEFT, _HEIGHT - 4, next(ends)),
        _text(width - _RIGHT, _HEIGHT - 4, next(ends), "end"),
        _text(width - 280, 20, "■ own error", colour=_PLAIN),
        _text(width - 200, 20, "■ first findings", colour=_MARKED),
        _text(width - 98, 20, "— error so far", colour=_LINE),
    ]
    return _svg("Error by layer", width, parts)


def curve_plot(curve: Curve) -> str:
    """Each point is a model that was built and measured."""
    if len(curve.points) < 2:
        return ""
    finite = [point for point in curve.points if point.figure < math.inf]
    worst = max(finite, key=lambda point: point.figure, default=None)
    top = max(worst.figure if worst else 0, curve.target) or 1
    # What is not finite lies above the axis's end.
    span = (_BOTTOM - _TOP) * (1 if len(finite) == len(curve.points) else 0.75)
    most = max(point.restored for point in curve.points) or 1

    def height(figure: float) -> float:
        return _BOTTOM - span * figure / top if figure < math.inf else _TOP

    places = [
        (_LEFT + 8 + point.restored / most * (NARROW - _LEFT - _RIGHT - 24), height(point.figure))
        for point in curve.points
    ]
    target, first = height(curve.target), curve.points[0]
    parts = [
        _level(_BOTTOM, "0", NARROW),
        _level(height(first.figure), first.shown, NARROW),
        f'<path d="M{_LEFT} {target:.1f}H{NARROW - _RIGHT}" stroke="{_MARKED}" '
        'stroke-dasharray="4 3"/>',
        _text(_LEFT + 14, target - 4, f"target {curve.target_shown}", colour=_MARKED),
        _polyline(places),
        _text((NARROW + _LEFT) / 2, _HEIGHT - 4, "places restored", "middle"),
    ]
    labelled = -math.inf
    for point, (x, y) in zip(curve.points, places, strict=True):
        is_chosen = point == curve.chosen
        told = f"{counted(point.restored, 'place')} restored: {point.shown}, {point.size_shown}"
        parts.append(
            f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{5 if is_chosen else 3.5}" '
            f'fill="{_MARKED if is_chosen else _LINE}"><title>{escape(told)}</title></circle>'
        )
        if is_chosen:
            anchor = "end" if x > NARROW / 2 else "start"
            above = min(y, target) - 9 if y > _BOTTOM - 22 else y + 17
            parts.append(_text(x, above, f"{point.shown}, {point.size_shown}", anchor))
        if x - labelled > 20:
            parts.append(_text(labelled := x, _BOTTOM + 15, str(point.restored), "middle"))
    return _svg("Error against what is restored", NARROW, parts)


def _shortened(label: str, length: int) -> str:
    """Both ends of a node's name tell more than its middle."""
    return label if len(label) <= length else f"{label[: length // 3]}…{label[-2 * length // 3 :]}"


def _is_first(layer: Layer) -> bool:
    return layer.rank is not None and layer.rank <= PLACES_SHOWN


def _share(error: float) -> str:
    if error >= 100:
        return f"{error:.3g}×" if error < math.inf else "NaN or Inf"
    return percent(error)


def _svg(title: str, width: int, parts: Sequence[str]) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" aria-label="{title}" '
        f'viewBox="0 0 {width} {_HEIGHT}" font-size="11" '
        f'style="display:block;width:100%;max-width:{width}px;height:auto">'
        f'<text y="20" font-weight="bold" fill="currentColor">{title}</text>{"".join(parts)}</svg>'
    )


def _level(y: float, label: str, width: int) -> str:
    line = f'<path d="M{_LEFT} {y:.1f}H{width - _RIGHT}" stroke="currentColor" opacity=".15"/>'
    return line + _text(_LEFT - 4, y + 4, label, "end")


def _polyline(points: Sequence[tuple[float, float]]) -> str:
    listed = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{listed}" fill="none" stroke="{_LINE}" stroke-width="1.5"/>'


def _text(
    x: float, y: float, text: str, anchor: str = "start", colour: str = "currentColor"
) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{colour}">{escape(one_line(text))}</text>'
