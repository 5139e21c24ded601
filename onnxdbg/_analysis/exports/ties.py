"""Recognises indices that differ only because TopK and PyTorch order equal elements differently."""

import numpy as np

from onnxdbg._analysis.exports.piece import Cause, Piece, functions, where

KEY = "ties"


def broken_ties(piece: Piece) -> Cause | None:
    step = piece.last
    if not (piece.partner and step.op.is_standard("TopK") and piece.name == step.op.outputs[1]):
        return None
    ours, theirs = np.asarray(piece.ours.get()), np.asarray(piece.partner.ref.get())
    x, axis = np.asarray(step.inputs[step.op.inputs[0]].get()), step.op.attributes.get("axis", -1)
    if piece.has_other_shape or not np.all((theirs >= 0) & (theirs < x.shape[axis])):
        return None
    is_distinct = np.diff(np.sort(theirs, axis), axis=axis).all()
    our_picks, their_picks = (np.take_along_axis(x, indices, axis) for indices in (ours, theirs))
    if not (is_distinct and np.array_equal(our_picks, their_picks)):
        return None
    text = (
        f"{step.node} picks other indices than {functions(piece.operations[:1])} in "
        f"{where(piece.place)}, but only among equal elements. PyTorch leaves their order open, so "
        "both are right."
    )
    return Cause(text, piece.place.source, KEY)
