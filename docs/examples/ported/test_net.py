import net
import torch


def test_the_device_agrees_with_the_cpu() -> None:
    torch.manual_seed(0)
    model, (tokens,), _ = net.build()
    expected = model.eval()(tokens)
    actual = model.to("tpu")(tokens.to("tpu"))
    assert actual.device.type == "tpu"
    torch.testing.assert_close(actual.cpu(), expected, atol=1e-4, rtol=1e-4)
