"""For a real vLLM's --worker-extension-cls: its NCCL receiver then works on host memory."""

import contextlib

import torch
from vllm.distributed.device_communicators import pynccl


class Stream:
    cuda_stream = 0

    def synchronize(self):
        pass


torch.accelerator.current_device_index = lambda: torch.device("cpu")
torch.accelerator.device_index = lambda index: contextlib.nullcontext()
pynccl.current_stream = Stream
group, broadcast = pynccl.PyNcclCommunicator, pynccl.PyNcclCommunicator.broadcast
group._stream_handle = lambda self, stream: 0
group.broadcast = lambda self, tensor, src, stream: broadcast(self, tensor, src)


class Extension:
    pass
