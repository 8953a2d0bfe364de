import hcq
import numpy as np
import pytest
import safetensors

CASES = ["every-dtype", "empty-and-scalar", "misaligned"]


@pytest.fixture
def cases(root):
    return root / "tests/data/checkpoint-cases"


@pytest.mark.parametrize("case", [*CASES, "rare-dtypes"])
def test_each_tensor_has_the_bytes_that_safetensors_reads(gpu, cases, case):
    (file,) = (cases / case).glob("*.safetensors")
    expected, tensors = (
        dict(safetensors.deserialize(file.read_bytes())),
        hcq.load_checkpoint(file, gpu),
    )
    assert tensors.keys() == expected.keys()
    for name, tensor in tensors.items():
        assert tensor.view("uint8").numpy().tobytes() == expected[name]["data"], name
        if tensor.dtype != "float4_e2m1fn_x2":
            assert list(tensor.shape) == expected[name]["shape"], name


def test_only_picks_tensors(gpu, cases):
    tensors = hcq.load_checkpoint(str(cases / "empty-and-scalar"), gpu, only=["d"])
    assert list(tensors) == ["d"]
    np.testing.assert_array_equal(tensors["d"].numpy(), np.float32(2.5), strict=True)


def test_nothing_is_lost_in_silence(gpu, cases):
    with pytest.warns(hcq.SkippedTensorWarning, match="was skipped"):
        hcq.load_checkpoint(cases / "pth-exotic", gpu)
    with pytest.raises(hcq.CheckpointError, match="Git LFS"):
        hcq.load_checkpoint(cases / "bad-lfs-pointer", gpu)


@pytest.mark.parametrize("case", CASES)
def test_torch_gets_what_safetensors_gives_it(cuda, torch, cases, case):
    from safetensors.torch import load_file

    (file,) = (cases / case).glob("*.safetensors")
    expected, tensors = load_file(file), hcq.load_checkpoint(file, cuda)
    assert tensors.keys() == expected.keys()
    for name, wanted in expected.items():
        found = torch.from_dlpack(tensors[name])
        assert (found.dtype, found.shape, found.is_cuda) == (wanted.dtype, wanted.shape, True), name
        as_bytes = [
            it.reshape(-1).view(torch.uint8).tolist() for it in (found, wanted) if it.numel()
        ]
        assert as_bytes[:1] == as_bytes[1:], name
