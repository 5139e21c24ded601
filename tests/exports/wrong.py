"""Exports that run, or nearly, and give other numbers than their modules."""

import math
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from tests.exports.exporting import Net, export, randn

# Each name has what makes the export, the module or a part of the line at fault, and words of the
# finding.
CASES = {}


def case(blame, words):
    def add(make):
        CASES[make.__name__] = make, blame, words
        return make

    return add


def traced(blame, words, **options):
    """For a `forward` that is wrong once it has been traced."""

    def add(forward):
        def make(folder):
            module = type("Traced", (Net,), {"forward": forward})(nn.Linear(8, 8))
            return export(folder, module.eval(), **options)

        CASES[forward.__name__] = make, blame, words
        return forward

    return add


@traced("if x.abs().max()", "froze this branch")
def branch_not_taken_at_export(self, x):
    h = self.first(x).tanh()
    if x.abs().max() > 5:
        h = h / x.abs().max()
    return self.last(h)


@traced("if x.abs().max()", "froze this branch")
def branch_taken_only_at_export(self, x):
    h = self.first(x)
    if x.abs().max() < 5:
        h = h.tanh()
    return self.last(h)


@traced("if loud", "froze this branch")
def branch_between_two_layers(self, x):
    loud = x.std().item() > 2
    if loud:  # noqa: SIM108
        h = self.first(x)
    else:
        h = self.middle(x)
    return self.last(h.relu())


@traced("if x.norm()", "froze this branch")
def early_return(self, x):
    h = self.first(x)
    if x.norm() > 12:
        return self.last(h)
    return self.last(self.middle(h).relu())


@traced("if x.shape[0]", "froze this branch")
def branch_on_a_size(self, x):
    h = self.first(x)
    if x.shape[0] > 4:
        h = h - h.mean(0)
    return self.last(h)


@traced("if x.shape[0]", "runs getitem and mean, and the graph ReduceMean")
def branch_that_only_slices(self, x):
    h = self.first(x)
    if x.shape[0] > 4:
        h = h[-4:]
    return self.last(h.mean(0))


@traced("if h.shape[-1]", "[1, 8, 2] in the graph and float32[1, 8, 3] in the module")
def branch_that_pads_before_a_pooling(self, x):
    h = self.first(x).T[None]
    if h.shape[-1] > 4:
        h = F.pad(h, (0, 1), mode="replicate")
    return F.avg_pool1d(h, 2).mean(-1)


@traced("if h.shape[-1]", "[1, 8, 2] in the graph and float32[1, 8, 3] in the module")
def branch_that_pads_before_a_maximum(self, x):
    h = self.first(x).T[None]
    if h.shape[-1] > 4:
        h = F.pad(h, (0, 1))
    return F.max_pool1d(h, 2).amax(-1)


@traced("if x.shape[0]", "The graph computes Pad, which the module does not")
def branch_that_pads_only_at_export(self, x):
    h = self.first(x)
    if x.shape[0] < 4:
        h = F.pad(h, (0, 0, 0, 1), value=1.0)
    return self.last(h.tanh().mean(0))


@traced("if x.shape[0]", "froze this branch")
def conditional_expression(self, x):
    h = self.first(x)
    h = h[-4:] if x.shape[0] > 4 else h
    return self.last(h.mean(0))


@traced("if rows > 4", "froze this branch")
def conditional_expression_on_an_earlier_length(self, x):
    rows = len(x)
    h = self.first(x)
    h = h[-4:] if rows > 4 else h
    return self.last(h.mean(0))


@traced("if x.shape[0]", "mul uses 3, and the graph holds 2")
def conditional_expression_that_chooses_a_number(self, x):
    factor = 3.0 if x.shape[0] > 4 else 2.0
    return self.last(self.first(x) * factor)


@traced("if x.shape[0]", "froze this branch")
def conditional_expression_between_two_functions(self, x):
    h = self.first(x)
    return self.last(h.tanh() if x.shape[0] > 4 else h.sigmoid())


@traced("len(h)", "baked in a number")
def length_within_a_conditional_expression(self, x):
    h = self.first(x)
    h = h / len(h) if x.shape[0] > 1 else h
    return self.last(h)


@traced("is_in_onnx_export", "during an export")
def branch_for_the_exporter(self, x):
    h = self.first(x)
    if torch.onnx.is_in_onnx_export():  # noqa: SIM108
        h = h.relu()
    else:
        h = F.softplus(h)
    return self.last(h)


@traced("rows =", "unrolled this loop")
def loop_over_rows(self, x):
    h = self.first(x).tanh()
    rows = [h[i].softmax(0) for i in range(h.shape[0])]
    return self.last(torch.stack(rows))


@traced("for step in", "unrolled this loop")
def recurrence(self, x):
    state = torch.zeros(8)
    for step in range(x.size(0)):
        state = torch.tanh(self.middle(state) + x[step])
    return self.last(state)


@traced("for step in", "unrolled this loop", later=randn(2, 8))
def loop_that_runs_past_the_end(self, x):
    state = torch.zeros(8)
    for step in range(x.size(0)):
        state = torch.tanh(self.middle(state) + x[step])
    return self.last(state)


@traced("while", "unrolled this loop")
def loop_until_small(self, x):
    h = self.first(x)
    while h.abs().max() > 1:
        h = h * 0.5
    return self.last(h)


@traced("len(h)", "baked in a number")
def length_as_a_number(self, x):
    h = self.first(x).tanh()
    mean = h.sum(0, keepdim=True) / len(h)
    return self.last(mean)


@traced("math.sqrt", "baked in a number")
def root_of_a_size(self, x):
    scale = math.sqrt(x.shape[0])
    h = self.first(x).relu()
    return self.last(h / scale)


@traced(".item()", "baked in a number")
def item(self, x):
    peak = x.abs().max().item()
    h = self.first(x)
    return self.last(self.middle(h / peak))


@traced("int(x.shape[0])", "baked in a number")
def slice_by_a_fixed_length(self, x):
    rows = int(x.shape[0])
    return self.last(self.first(x)[:rows].mean(0))


@traced("min(x.shape[0]", "froze which argument min()")
def slice_by_a_capped_length(self, x):
    rows = min(x.shape[0], 4)
    return self.last(self.first(x)[:rows].sum(0))


@traced("F.dropout", "is in eval mode, and its call of dropout still draws")
def dropout_that_ignores_the_mode(self, x):
    return self.last(F.dropout(self.first(x), 0.5))


@traced("len(x)", "baked in a number")
def reshape_by_a_fixed_length(self, x):
    h = self.first(x).reshape(len(x), 2, 4)
    return self.last(h.softmax(-1).flatten(1))


@traced(".numpy()", "baked in an array")
def through_numpy(self, x):
    h = self.first(x)
    centre = torch.from_numpy(np.median(h.detach().numpy(), axis=0))
    return self.last(h - centre)


@traced(".tolist()", "baked in an array")
def through_a_list(self, x):
    order = x[0].argsort().tolist()
    return self.last(self.first(x)[:, order])


@traced("torch.tensor(", "torch.stack")
def new_tensor_from_elements(self, x):
    h = self.first(x)
    ends = torch.tensor([x.min(), x.max()])
    return self.last(h * ends[1] + ends[0])


@traced("clamp_", "through a view")
def write_through_a_view(self, x):
    h = self.first(x)
    h.view(-1).clamp_(min=0)
    return self.last(h)


@traced("h.data", "lacks")
def write_through_data(self, x):
    h = self.first(x)
    h.data.mul_(2)
    return self.last(h)


class QuickGelu(nn.Module):
    class Function(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x * torch.sigmoid(1.702 * x)

        @staticmethod
        def symbolic(graph, x):
            return graph.op("Mul", x, graph.op("Sigmoid", x))

    def forward(self, x):
        return self.Function.apply(x)


@case("middle", "symbolic")
def wrong_symbolic(folder):
    return export(folder, Net(QuickGelu()).eval())


@case("middle", "translated silu")
def wrong_translation(folder):
    from onnxscript import opset18 as op

    table = {torch.ops.aten.silu.default: lambda x: op.Mul(x, op.Tanh(x))}
    return export(folder, Net(nn.SiLU()).eval(), dynamo=True, custom_translation_table=table)


@case("middle", "is in training mode")
def batch_norm_left_in_training(folder):
    # The older exporter switches to eval() for the export, and back.
    return export(folder, Net(nn.BatchNorm1d(8)).train())


@case("middle", "is in training mode")
def dropout_left_in_training(folder):
    return export(folder, Net(nn.Dropout(0.3)).train())


@case("middle", "exported in training mode")
def dropout_exported_in_training(folder):
    made = export(folder, Net(nn.Dropout(0.3)).train(), dynamo=True)
    made.module.eval()
    return made


@case("middle", "exported in training mode")
def batch_norm_exported_in_training(folder):
    options = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    return export(folder, Net(nn.BatchNorm1d(8)).eval(), **options)


def changed(name, layer, change, words, blame="middle", shape=(3, 8)):
    """For a layer that is changed after its export."""

    def make(folder):
        module = Net(layer()) if len(shape) == 2 else Images(layer())
        made = export(folder, module.eval(), randn(*shape) * 2)
        with torch.no_grad():
            change(module)
        module.eval()
        return made

    CASES[name] = make, blame, words


class Images(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.first, self.norm = nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4)
        self.middle, self.last = middle, nn.Conv2d(4, 2, 1)
        self.norm.running_var.uniform_(0.5, 2)

    def forward(self, x):
        return self.last(self.middle(self.norm(self.first(x)).relu()))


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.temperature = 0.7
        self.register_buffer("shift", randn(8))

    def forward(self, x):
        return (x / self.temperature + self.shift).softmax(-1)


def setting(**values):
    return lambda net: vars(net.middle).update(values)


def replacing(layer):
    return lambda net: setattr(net, "middle", layer)


def hooking(net):
    net.middle.register_forward_hook(lambda module, args, result: result.clamp(max=0.2))


linear, image = partial(nn.Linear, 8, 8), (1, 3, 9, 9)
conv, weights, attribute = partial(nn.Conv2d, 4, 4, 3, padding=1), "weights", "another value"
changed("stale_weight", linear, lambda net: net.middle.weight.add_(0.01), "middle.weight")
changed("stale_bias", linear, lambda net: net.middle.bias.add_(0.01), "middle.bias")
changed("one_stale_element", linear, lambda net: net.middle.weight[2, 3].add_(0.01), weights)
changed("stale_last_layer", linear, lambda net: net.last.weight.mul_(1.01), weights, "last")
changed("stale_buffer", Scaled, lambda net: net.middle.shift[0].add_(1), "middle.shift")
changed("transposed_weight", linear, lambda net: net.middle.weight.t_(), "transposed")
changed("folded_conv", conv, lambda net: net.first.weight[0].add_(0.1), weights, "first", image)
changed("folded_mean", conv, lambda net: net.norm.running_mean.add_(0.1), "folded", "norm", image)
changed("folded_var", conv, lambda net: net.norm.running_var.mul_(2), "folded", "norm", image)
changed("temperature", Scaled, setting(temperature=0.5), "temperature")
changed("epsilon", partial(nn.LayerNorm, 8), setting(eps=1e-2), attribute)
changed("slope", nn.LeakyReLU, setting(negative_slope=0.2), attribute)
changed("softmax_axis", partial(nn.Softmax, 1), setting(dim=0), attribute)
changed("gelu_form", nn.GELU, setting(approximate="tanh"), attribute)
changed("stride", conv, setting(stride=(2, 2)), attribute, shape=image)
changed("padding_mode", conv, setting(padding_mode="reflect"), "is reflect", shape=image)


def reflecting(net):
    net.first.padding_mode = "reflect"


def poisoning(net):
    net.middle.weight[0] = torch.nan


changed("folded_padding_mode", conv, reflecting, "padding_mode is reflect", "first", image)
changed("nan_weight", linear, poisoning, "NaN or Inf in the module only")
untrained = partial(nn.BatchNorm1d, 8)
changed("untrained_mean", untrained, lambda net: net.middle.running_mean.add_(0.5), "running_mean")
changed("untrained_epsilon", untrained, setting(eps=1e-2), "Its eps is 0.01")
changed("sharpness", nn.Softplus, setting(beta=2.0), "attribute beta")
changed("ceil_mode", partial(nn.MaxPool2d, 2), setting(ceil_mode=True), attribute, shape=image)
bilinear = partial(nn.Upsample, scale_factor=2, mode="bilinear")
changed("corners", bilinear, setting(align_corners=True), attribute, shape=image)
changed("other_activation", nn.ReLU, replacing(nn.Tanh()), "computes Relu")
changed("added_activation", nn.Identity, replacing(nn.Tanh()), "lacks the tanh")
changed("removed_activation", nn.Tanh, replacing(nn.Identity()), "computes Tanh")
changed("added_hook", linear, hooking, "lacks the clamp", "clamp(max")


class Counting(Net):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return self.last(self.first(x) * (1 + self.calls / 4))


@case("self.calls / 4", "another value")
def python_state(folder):
    return export(folder, Counting().eval())


class Twice(Net):
    def forward(self, x):
        return self.last(self.middle(self.middle(self.first(x)).tanh()))


@case("middle", "weights")
def stale_layer_called_twice(folder):
    made = export(folder, Twice(nn.Linear(8, 8)).eval())
    made.module.middle.weight.data += 0.01
    return made


class Attention(Net):
    is_causal = False

    def forward(self, x):
        h = self.first(x).reshape(1, -1, 2, 4).transpose(1, 2)
        h = F.scaled_dot_product_attention(h, h, h, is_causal=self.is_causal)
        return self.last(h.transpose(1, 2).reshape(-1, 8))


@case("scaled_dot_product_attention", "scaled_dot_product_attention")
def attention_without_its_mask(folder):
    made = export(folder, Attention().eval())
    made.module.is_causal = True
    return made


class Recurrent(Net):
    def forward(self, x):
        return self.last(self.middle(self.first(x)[:, None])[0])


@case("middle", "weight_hh_l0")
def stale_lstm(folder):
    made = export(folder, Recurrent(nn.LSTM(8, 8)).eval())
    made.module.middle.weight_hh_l0.data += 0.01
    return made


class WithState(Net):
    def forward(self, x):
        rows, (state, _) = self.middle(self.first(x)[:, None])
        return self.last(rows), state


@case("middle", "weight_hh_l1")
def stale_lstm_with_its_state(folder):
    made = export(folder, WithState(nn.LSTM(8, 4, 2, bidirectional=True)).eval())
    made.module.middle.weight_hh_l1.data += 0.05
    return made


@case("middle.self_attn", "do not fit the shape")
def attention_at_another_length(folder):
    module = Net(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True))
    return export(folder, module.eval(), randn(2, 5, 8), randn(2, 7, 8), axes=(1,))


@case("middle.self_attn", "in_proj_weight")
def stale_attention_projection(folder):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    made = export(folder, Net(layer).eval(), randn(2, 5, 8))
    layer.self_attn.in_proj_weight.data[8:16] *= 1.1
    return made
