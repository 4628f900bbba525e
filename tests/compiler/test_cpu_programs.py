"""The CPU's compiled steps against torch, on the forms that the builder rewrites or links by itself."""

import random

import pytest
import torch
from harness import compiled_step

from coach_lite.compiler.cpu.linker import link

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("threads", [1, 3])
def test_products_of_any_shape_and_layout(threads):
    torch.set_num_threads(threads)
    chance = random.Random(0)
    layouts = [
        lambda rows, columns: torch.randn(rows, columns),
        lambda rows, columns: torch.randn(columns, rows).T,
        lambda rows, columns: torch.randn(rows, columns + 3)[:, 2:-1],
        lambda rows, columns: torch.randn(columns).expand(rows, columns),
    ]
    shapes = [[chance.choice([1, 2, 5, 17, 64, 131]) for _ in range(3)] for _ in range(14)]
    shapes += [(2, 500, 500), (131, 64, 131), (7, 600, 500), (2100, 8, 520)]
    pairs = [(chance.choice(layouts)(m, k), chance.choice(layouts)(k, n)) for m, k, n in shapes]
    results = [torch.zeros(m, n) for m, _, n in shapes]

    def step():
        for result, (left, right) in zip(results, pairs, strict=True):
            result.add_(left @ right)

    fast = compiled_step(step)
    fast(), fast()
    for result, (left, right) in zip(results, pairs, strict=True):
        torch.testing.assert_close(result.double(), 2 * left.double() @ right.double(), rtol=1e-4, atol=1e-3)


def test_the_rewritten_forms_of_narrow_tables():
    rows, weights, actions = torch.randn(140, 9), torch.randn(9, 3), torch.randint(3, (140, 1))

    def results():
        logits = (rows @ weights).log_softmax(1).mul_(2)
        picked = logits.scatter_add(1, actions, rows[:, :1]).view(-1)
        return picked, logits.as_strided((3, 3), (1, 2))

    found = [torch.zeros_like(result) for result in results()]
    compiled_step(lambda: [target.copy_(result) for target, result in zip(found, results(), strict=True)])()
    torch.testing.assert_close(found, list(results()), equal_nan=True)


def test_layer_normalisation_and_its_gradients():
    forms = [(torch.randn(9, 70) + 100, (70,)), (torch.randn(3, 20, 4, 5).permute(0, 2, 3, 1), (5, 20))]
    leaves = [[rows, torch.randn(shape), torch.randn(shape)] for rows, shape in forms]

    def results(dtype):
        found = []
        for tensors, (_, shape) in zip(leaves, forms, strict=True):
            rows, weight, bias = inputs = [tensor.to(dtype).detach().requires_grad_() for tensor in tensors]
            output = torch.nn.functional.layer_norm(rows, shape, weight, bias, eps=0.1).view(-1)
            found += [output.detach(), *torch.autograd.grad(output.sin().sum(), inputs)]
        return found

    found = [torch.zeros_like(result) for result in results(torch.float32)]
    compiled_step(lambda: [target.copy_(new) for target, new in zip(found, results(torch.float32), strict=True)])()
    torch.testing.assert_close(found, results(torch.float64), rtol=1e-3, atol=1e-3, check_dtype=False)


def test_a_draw_from_a_narrow_table_is_the_eager_one():
    rows, weights, picks = torch.randn(140, 9), torch.randn(9, 3), torch.zeros(140, 1, dtype=torch.long)

    def step():
        picks.copy_((rows @ weights).softmax(1).multinomial(1))

    results = []
    for form in (step, compiled_step(step)):
        torch.manual_seed(0)
        form()
        results.append(picks.clone())
    assert torch.equal(*results)


def test_the_compiled_form_of_tanh_is_accurate_and_bounded():
    x = torch.cat([torch.linspace(-12, 12, 200_001), torch.tensor([1e-30, 1e30, -torch.inf, torch.nan])])
    sources = [x, x[-1].clone(), x[-3].clone(), x[110_000].clone(), x[::2000].bfloat16()]
    found = [torch.zeros_like(source) for source in sources]
    compiled_step(lambda: [target.copy_(source.tanh()) for target, source in zip(found, sources, strict=True)])()
    for target, source in zip(found, sources, strict=True):
        tolerance = 5e-7 if source.dtype == torch.float32 else 1e-2
        torch.testing.assert_close(target.double(), source.double().tanh(), rtol=tolerance, atol=0, equal_nan=True)
    assert found[0][:-1].abs().max() == 1


def test_kernels_between_operators_of_torch_see_fresh_values_and_a_bad_index_raises():
    values, index, flags = torch.randn(100, 5), torch.tensor([3]), torch.rand(6, 9) < 0.5
    results = torch.zeros(5), torch.zeros(6, 9, dtype=torch.long), torch.zeros((), dtype=torch.float64)

    def step():
        ranked = (2 * values).sort(0).values.cumsum(0).cumsum(1)
        results[0].copy_(ranked[index][0].exp2().log2().clamp(-50) + ranked[:, 1:3].T.mm(values).mean(0) / 1000)
        results[1].copy_(flags.cumsum(0))
        results[2].add_(1)

    fast = compiled_step(step)
    for _ in range(3):
        values.normal_(std=0.1)
        fast()
        found = [result.clone() for result in results]
        results[2].sub_(1)
        step()
        torch.testing.assert_close(found, list(results), rtol=1e-4, atol=1e-4)
    index.fill_(100)
    with pytest.raises(IndexError, match="out of bounds"):
        fast()


@pytest.mark.parametrize(
    ("body", "cause"),
    [("buf0 = novelty(arg0)\n    return ()", "needs novelty"), ("buf0 = arg0\n    return (buf0,)", "to its caller")],
)
def test_a_wrapper_that_the_linker_does_not_understand_is_not_compiled(body, cause):
    with pytest.raises(NotImplementedError, match=cause):
        link(f"def call(args):\n    arg0, = args\n    args.clear()\n    {body}", "stage", threads=1)
