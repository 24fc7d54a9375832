import pytest


@pytest.mark.parametrize("interpreter", ["mxnet_python", "mxnet2_python", "old_mxnet_python"])
def test_native_savers_and_loaders_use_the_view(protected, programs, request, interpreter):
    result = protected(programs / "savers.py", python=request.getfixturevalue(interpreter))
    assert result.stdout == "done\n", result.stderr


@pytest.mark.parametrize(
    ("method", "view"),
    [("fork", "python with landlock"), ("spawn", "python alone"), ("spawn", "kernel")],
)
def test_workers_share_the_view(protected, programs, project, mxnet_python, method, view):
    fixed = project.parent / "fixed.py"
    fixed.write_text("VALUE = 2\n")
    result = protected(
        programs / "workers.py",
        method,
        python=mxnet_python,
        view=view,
        replacements={str(project / "helper.py"): str(fixed)},
    )
    assert result.stdout == "16\n8 9\n1\n", result.stderr


def test_a_remote_save_is_refused(protected, mxnet_python):
    program = "import mxnet as mx; mx.nd.save('unknown://best.params', [mx.nd.ones(1)])"
    assert "is not a local file" in protected(program, python=mxnet_python).stderr


def test_opencv_and_hdf5_use_the_view(protected, mxnet_python, view):
    program = """
import cv2, h5py, numpy
assert cv2.imwrite("runs/dot.png", numpy.ones((2, 2, 3), "uint8"))
video = cv2.VideoWriter("runs/clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 1, (16, 16))
video.write(numpy.ones((16, 16, 3), "uint8"))
video.release()
assert open("runs/clip.avi", "rb").read(4) == b"RIFF"
with h5py.File("best.params", "w") as file:
    file["x"] = [1, 2]
with h5py.File("best.params", mode="a") as file:
    file["y"] = [3]
print(cv2.imread("runs/dot.png").sum(), list(h5py.File("best.params")))
"""
    result = protected(program, python=mxnet_python, view=view)
    if "ModuleNotFoundError" in result.stderr:
        pytest.skip("OpenCV and h5py are not installed beside MXNet")
    assert result.stdout == "12 ['x', 'y']\n", result.stderr
