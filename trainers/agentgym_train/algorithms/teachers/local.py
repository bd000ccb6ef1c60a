"""A teacher in the learner's process. It reads the student's token tree."""

from agentgym.errors import AgentGymError
from agentgym_train.config.settings import Config, ModelSettings
from agentgym_train.data.batch import Batch
from agentgym_train.data.renderer import Renderer
from agentgym_train.learner.learner import Learner, TopLogprobs
from agentgym_train.model.forward import choose_forward
from agentgym_train.model.language_model import LanguageModel
from agentgym_train.model.loading import load_pretrained, load_renderer

WAY_OUT = (
    "Take a teacher of the student's family. Or learn from its text: play it with `agentgym "
    "collect ENV --model TEACHER --out DIR`, and train with warmup=DIR."
)
_SHARED_SETTINGS = {"device", "dtype", "tokens_per_pass", "image_cache_mb", "rows", "flex"}


class LocalTeacher:
    """Each rank holds all of it, and scores its own share of a batch."""

    def __init__(self, name: str, student: Learner, renderer: Renderer) -> None:
        shared = student.model.settings.model_dump(include=_SHARED_SETTINGS)
        settings = ModelSettings(name=name, **shared)
        network, _ = load_pretrained(settings)
        model = LanguageModel(
            network, settings, train=False, ranks=student.ranks, images=renderer.images
        )
        self._scorer = Learner(choose_forward(model), student.settings)
        self._window: int | None = getattr(model.config, "max_position_embeddings", None)

    def top_logprobs(self, batch: Batch, k: int) -> TopLogprobs:
        if self._window and (longest := max(map(len, batch.sequences))) > self._window:
            raise AgentGymError(
                f"The teacher reads {self._window:,} tokens, and an episode has {longest:,}. "
                "Lower sampling.max_context."
            )
        return self._scorer.top_logprobs(batch, k)


def check_teacher(name: str, config: Config) -> None:
    """It is given the student's ids, so each must mean the same to it. It may have more."""
    student = load_renderer(config.model, config.sampling)
    teacher = load_renderer(ModelSettings(name=name), config.sampling)
    own, theirs = (each.codec.tokenizer.get_vocab() for each in (student, teacher))
    if differing := sum(theirs.get(token) != number for token, number in own.items()):
        cause = f"{differing:,} of the student's {len(own):,} tokens have another id or none"
    elif teacher.vocabulary < student.vocabulary:
        cause = f"it has {teacher.vocabulary:,} logits, and the student {student.vocabulary:,}"
    elif student.images and _image_layout(teacher) != _image_layout(student):
        cause = "it makes other tokens of an image"
    else:
        return
    raise AgentGymError(f"The teacher {name} has another vocabulary: {cause}. {WAY_OUT}")


def _image_layout(renderer: Renderer) -> str | None:
    return renderer.images.fingerprint if renderer.images else None
