"""A stand-in for vLLM 0.36 over a small model, for what a real one on a CPU cannot do, or not soon.

As a program, it takes the arguments of `vllm serve`.
"""

import argparse
import base64
import contextlib
import ctypes
import io
import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import httpx
import peft
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file

SAMPLING = ("/v1/completions", "/inference/v1/generate")
_LOADING = threading.Lock()  # transformers patches its classes while it loads.


class StandIn:
    def __init__(self, name, window=1024):
        self.name, self.window, self.calls = name, window, []
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.models = {name: self._load(name)}
        self.paused, self.held = None, 0
        """The mode of the pause, and how many requests pauses have held."""
        self._turn = threading.Condition()

    def __call__(self, route, body):
        with self._turn:
            self.calls.append((route, body))
            if route in SAMPLING and self.paused == "keep":
                self.held += 1
                self._turn.wait_for(lambda: not self.paused, timeout=120)
            self._turn.notify_all()
            return self.answer(route, body)

    def answer(self, route, body):
        address = urlsplit(route)
        match address.path:
            case "/version":
                return 200, {"version": "0.36.0"}
            case "/pause" | "/sleep":
                self.paused = parse_qs(address.query).get("mode", ["abort"])[0]
            case "/resume" | "/wake_up":
                self.paused = None
            case "/v1/models":
                return 200, {"data": [{"id": self.name, "max_model_len": self.window}]}
            case "/tokenize":
                return 200, {"tokens": self.tokenizer.encode(body["prompt"])}
            case "/v1/load_lora_adapter":
                adapted = peft.PeftModel.from_pretrained(self._load(self.name), body["lora_path"])
                self.models[body["lora_name"]] = adapted
            case "/v1/unload_lora_adapter":
                del self.models[body["lora_name"]]
            case "/collective_rpc":
                files = Path(body["kwargs"]["weights_path"]).glob("*.safetensors")
                self.replace({k: v for file in files for k, v in load_file(file).items()})
            case "/get_world_size":
                return 200, {"world_size": 1}
            case "/init_weight_transfer_engine":
                self.nccl = NcclReceiver(**body["init_info"])
            case "/update_weights":
                self.replace(self.nccl.receive(**body["update_info"]))
            case path if path in SAMPLING and (refusal := self.refusal(body)):
                return refusal
            case "/inference/v1/generate":
                return 200, self.generate(body)
            case "/v1/completions" if "prompt_logprobs" in body:
                return 200, {"choices": [self.score(body)]}
            case "/v1/completions":
                return 200, {"choices": [self.complete(body)]}
        return 200, {}

    def refusal(self, body):
        if self.paused:
            return 503, {"error": "Generation is paused. Please retry after it resumes."}
        if body["model"] not in self.models:
            return 404, {"error": "no such model"}
        if len(body.get("stop", ())) > 4 or len(body.get("allowed_token_ids") or ()) > 1024:
            return 400, {"error": "too many stop strings or allowed tokens"}
        if len(body.get("prompt", ())) + body.get("max_tokens", 0) > self.window:
            return 400, {"error": f"This model's maximum context length is {self.window} tokens."}
        return None

    def replace(self, tensors):
        old = self.models[self.name]
        with _LOADING:
            new = type(old).from_pretrained(None, config=old.config, state_dict=tensors)
        self.received, self.models[self.name] = tensors, new.eval()

    def generate(self, body):
        """The model's processor expands the placeholders, as vLLM has it do."""
        files = (base64.b64decode(part["url"].partition(",")[2]) for part in body["content_parts"])
        images = [Image.open(io.BytesIO(file)) for file in files]
        processor, prompt, rest = (
            transformers.AutoProcessor.from_pretrained(self.name),
            [],
            iter(images),
        )

        def process(shown):
            text = [processor.image_token * len(shown)]
            return processor(text=text, images=[shown], return_tensors="pt")

        for token in body["token_ids"]:
            is_image = token == processor.image_token_id
            prompt += process([next(rest)]).input_ids[0].tolist() if is_image else [token]
        pixels = {name: value for name, value in process(images).items() if "pixel" in name}
        drawn = self.complete({**body, **body["sampling_params"], "prompt": prompt}, pixels)
        content = [
            {
                "token_id": token,
                "logprob": logprob,
                "top_logprobs": [{"token_id": int(k[9:]), "logprob": v} for k, v in top.items()],
            }
            for token, logprob, top in zip(
                drawn["token_ids"], *drawn["logprobs"].values(), strict=True
            )
        ]
        return {"choices": [{"logprobs": {"content": content}}], "prompt_token_ids": prompt}

    @torch.no_grad()
    def score(self, body):
        ids = body["prompt"]
        rows = self.models[body["model"]](torch.tensor([ids])).logits[0].log_softmax(1)
        best = rows.topk(body["prompt_logprobs"]).indices.tolist()
        known = [
            {token: {"logprob": float(row[token])} for token in (own, *top)}
            for own, top, row in zip(ids[1:], best, rows, strict=False)
        ]
        return {"prompt_logprobs": [None, *known]}

    @torch.no_grad()
    def complete(self, body, pixels=None):
        ids, logprobs, tops = [], [], []
        while len(ids) < body["max_tokens"]:
            sequence = torch.tensor([body["prompt"] + ids])
            logits = self.models[body["model"]](sequence, **pixels or {}).logits[0, -1]
            allowed = body.get("allowed_token_ids") or slice(None)
            masked = torch.full_like(logits, -torch.inf)
            masked[allowed] = logits[allowed] / (body["temperature"] or 1e-4)
            logp = masked.log_softmax(0)
            ids.append(int(logp.exp().multinomial(1)))
            logprobs.append(float(logp[ids[-1]]))
            top = logp.clamp(min=-9999).topk(body["logprobs"])
            tops.append({f"token_id:{i}": float(v) for v, i in zip(*top, strict=True)})
        return {"token_ids": ids, "logprobs": {"token_logprobs": logprobs, "top_logprobs": tops}}

    def _load(self, name):
        sees = hasattr(transformers.AutoConfig.from_pretrained(name), "vision_config")
        kind = (
            transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
        )
        return kind.from_pretrained(name).eval()


class NcclReceiver:
    """The calls of a vLLM worker, on the library that `build_nccl` makes."""

    class UniqueId(ctypes.Structure):
        _fields_ = (("internal", ctypes.c_byte * 128),)

    def __init__(self, nccl_unique_id_b64, world_size, rank_offset, packed):
        assert not packed
        self.nccl, self.group = ctypes.CDLL(os.environ["VLLM_NCCL_SO_PATH"]), ctypes.c_void_p()
        unique = self.UniqueId.from_buffer_copy(base64.b64decode(nccl_unique_id_b64))
        group = ctypes.byref(self.group)
        assert not self.nccl.ncclCommInitRank(group, world_size, unique, rank_offset)
        self.fill(self.nccl.ncclAllReduce, torch.zeros(1))

    def receive(self, names, dtype_names, shapes):
        return {
            name: self.fill(self.nccl.ncclBroadcast, torch.empty(shape, dtype=getattr(torch, kind)))
            for name, kind, shape in zip(names, dtype_names, shapes, strict=True)
        }

    def fill(self, collective, tensor):
        data, count = ctypes.c_void_p(tensor.data_ptr()), ctypes.c_size_t(tensor.numel())
        kind = {torch.float32: 7, torch.bfloat16: 9}[tensor.dtype]
        assert not collective(data, data, count, kind, 0, self.group, None)
        return tensor


def build_nccl(folder):
    library, source = folder / "libnccl.so", Path(__file__).with_name("nccl_stand_in.c")
    subprocess.run(["gcc", "-shared", "-fPIC", source, "-o", library], check=True)
    return str(library)


def forwarded(url, route, body):
    """A real server's status and answer."""
    method = "GET" if route in ("/v1/models", "/version", "/get_world_size") else "POST"
    reply = httpx.request(method, url + route, json=body, timeout=600, trust_env=False)
    is_json = "json" in reply.headers.get("content-type", "")
    return reply.status_code, reply.json() if is_json else None


@contextlib.contextmanager
def serving(answer, port=0):
    """`answer(route, body)` gives a status and a JSON body."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body = answer(self.path, json.loads(sent or "null"))
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body, separators=(",", ":")).encode())

        do_GET = do_POST

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--model")
    parser.add_argument("--port", type=int)
    given, _ = parser.parse_known_args()
    with serving(StandIn(given.model), given.port):
        threading.Event().wait()
