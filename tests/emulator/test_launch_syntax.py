"""The rewriting of kernel types and launches."""

import pytest

from tiledsl.errors import InputError
from tiledsl.runtime.launch_syntax import line_marker, rewrite


@pytest.mark.parametrize("callee", ["add", "ops::add", "add<half, Pair<1, 2>>", "add<(N > 2)> ", "::add<\n  float>\n"])
def test_a_launch_keeps_its_callee_and_its_lines(callee):
    source = f"if (a < b) {callee}<<<n >> 1,\n nullptr, s>>>(x,\n y);\nlast();"
    text = rewrite(source, "k.asc")
    assert f"if (a < b) ::emulator::launch([=](auto... launch_arguments) {{ {callee}(launch_arguments...); }}" in text
    assert "Grid(n >> 1,\n nullptr, s))(x," in text
    assert text.splitlines().index("last();") == source.count("\n") + 1


def test_comments_and_literals_are_left_alone():
    source = 'char c = \'"\'; // k<<<1>>>()\n/* __global__ void f() { */ puts("<<<\\""); R"x(<<<)")x"; int n = 1\'000;'
    assert rewrite(source, "k.asc") == f'#line 1 "k.asc"\n{source}\n'


@pytest.mark.parametrize(
    ("kernel", "declared"),
    [
        ("__global__ __vector__ void k() {}", "0, 1, false"),
        ('extern "C" __cube__ __global__ void k() {}', "1, 0, false"),
        ("__mix__(1,\n 2) __global__ void k() {}", "1, 2, true"),
        ("__global__ void k() { KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_MIX_AIV_1_0); }", "0, 1, true"),
        ("__global__ __cube__ void other(); __global__ __aicore__ void k() {}", "0, 1, false"),
        ("__global__ __aicore__ void k() { Mmad(c, a, b, p); }", "1, 0, false"),
        ("__global__ __vector__ void k() { SyncAll(); }", "0, 1, false"),
    ],
)
def test_a_kernel_declares_its_type(kernel, declared):
    text = rewrite(kernel, "k.asc")
    assert text.count("declare_kernel") == 1
    assert f"declare_kernel({{{declared}}}" in text


def test_a_barrier_can_imply_the_type():
    assert "{0, 1, true}" in rewrite("__global__ __vector__ void k() { SyncAll(); }", "k.asc", infer_sync=True)


def test_a_broken_launch_is_refused_at_its_line():
    with pytest.raises(InputError, match=r"k\.asc:2: this launch cannot be read"):
        rewrite("\nk<<<1, 0, s>>(x);", "k.asc")


def test_a_file_name_stays_a_name():
    assert line_marker(1, 'a"\n\\é') == '#line 1 "a\\042\\012\\134\\303\\251"\n'
