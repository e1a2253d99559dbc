import os

# Importing torch would load TorchTPU, which aborts without libtpu. No test here needs the device.
os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
# JAX may load libtpu, which would otherwise ask the cloud metadata server.
os.environ["TPU_SKIP_MDS_QUERY"] = "1"
