import itertools
import re

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import onnxdbg
from onnxdbg import OnnxDbgError
from onnxdbg._api.view import unwrap
from onnxdbg._model.address import AddressPattern, is_address
from tests.properties.seeded import seeded
from tests.support import case, parse

# A block is a list of nodes, and a node is None or (kind, its number or truth, its block).
BLOCKS = st.recursive(
    st.lists(st.none(), min_size=1, max_size=2),
    lambda inner: st.lists(
        st.none() | st.tuples(st.sampled_from(["Loop", "If", "call"]), st.integers(0, 2), inner),
        min_size=1,
        max_size=3,
    ),
    max_leaves=5,
)


def nested_model(block):
    """Every node has the same name, so only addresses tell them apart."""
    serials, functions = itertools.count(), []

    def chain(block, value):
        lines = []
        for node in block:
            made = f"v{next(serials)}"
            lines.append(
                f"[same] {made} = Neg({value})" if node is None else nest(*node, value, made)
            )
            value = made
        return " ".join(lines), value

    def nest(kind, number, block, value, made):
        if kind == "call":
            body, result = chain(block, "a")
            header = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
            functions.append(f"{header} f{made} (a) => ({result}) {{ {body} }}")
            return f"[same] {made} = local.f{made}({value})"
        if kind == "If":
            body, result = chain(block, value)
            return f"""c{made} = Constant<value = bool {{{min(number, 1)}}}>()
                [same] {made} = If(c{made}) <then_branch = t () => (float {result}) {{ {body} }},
                    else_branch = e () => (float e{made}) {{ e{made} = Abs({value}) }}>"""
        body, result = chain(block, f"s{made}")
        return f"""n{made} = Constant<value_int = {number}>()
            [same] {made} = Loop(n{made}, "", {value}) <body = b
                (int64 i{made}, bool c{made}, float s{made}) => (bool c{made}, float {result})
                {{ {body} }}>"""

    body, result = chain(block, "x")
    return parse(f"m (float x) => (float {result}) {{ {body} }} {' '.join(functions)}", local=1)


@seeded(40)
@given(BLOCKS, st.randoms(use_true_random=False))
def test_goto_reaches_every_printed_address_in_any_order(block, random):
    model = nested_model(block)
    steps = list(onnxdbg.record(model, [np.float32(2)]))
    assert len({step.node.address for step in steps}) == len(steps)

    random.shuffle(steps)
    with onnxdbg.debug(model, [np.float32(2)]) as session:
        for step in steps[:20]:
            assert session.goto(step.node.address).node.address == step.node.address
            assert {name: session[name] for name in step.inputs} == dict(step.inputs)


@seeded(40)
@given(BLOCKS)
def test_an_address_parses_back_to_its_node_and_without_iterations_to_every_execution(block):
    nodes = [step.node for step in onnxdbg.record(nested_model(block), [np.float32(2)])]
    graph = unwrap(nodes[-1]).op.graph
    for node in nodes[:20]:
        exact, loose = AddressPattern(node.address), AddressPattern(unwrap(node).op.address)

        assert is_address(node.address)
        assert exact.resolve(graph) is loose.resolve(graph) is unwrap(node).op
        assert [other for other in nodes if exact.matches(other.address)] == [node]
        assert all(
            loose.matches(other.address) == (unwrap(other).op is unwrap(node).op) for other in nodes
        )


NUMBERS = st.sampled_from(["0", "1", "3", "03", "9", "-1", "", "٣", "9" * 5000])
ROLES = st.sampled_from(["body", "then_branch", "else_branch", "function", "é", ""])
HOPS = st.builds("/{}{}/#{}".format, ROLES, st.just("") | NUMBERS.map("[{}]".format), NUMBERS)
NEAR_ADDRESSES = st.builds("#{}{}".format, NUMBERS, st.lists(HOPS, max_size=3).map("".join))


@seeded(150)
@given(NEAR_ADDRESSES | st.text("#/[]*?!-^\\.:013bodyn\0\n ") | st.text())
@example("#" + "9" * 5000)
def test_any_text_is_reached_or_refused_and_a_refusal_moves_nothing(text):
    with onnxdbg.debug(*case("nan_in_loop_branch_function")) as session:
        start = session.stop.node
        try:
            node = session.goto(text).node
        except OnnxDbgError:
            assert session.stop.node == start
        else:
            assert not is_address(text) or last_number(text) == last_number(node.address)


@pytest.mark.parametrize("text", ["#01", "#1/body[03]/#0", "#1/body/#3/then_branch[0]/#0"])
def test_a_breakpoint_at_an_address_that_no_node_can_have_is_refused(text):
    with pytest.raises(OnnxDbgError, match=re.escape(text)):
        onnxdbg.debug(*case("nan_in_loop_branch_function")).break_at(text)


def last_number(address):
    return int(re.findall("[0-9]+", address)[-1])
