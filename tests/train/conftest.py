import pytest

from models import real_tokenizer, small_network


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    """A folder with a small random Llama and the real tokenizer."""
    folder, tokenizer = tmp_path_factory.mktemp("small-model"), real_tokenizer()
    small_network("llama", len(tokenizer), tie_word_embeddings=True).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def quick(small_model):
    """Overrides that make a recipe run in a moment."""
    return {
        "model": small_model,
        "model.top_layers": 2,
        "updates": 4,
        "deterministic": True,
        "algorithm.groups": 3,
        "algorithm.group_size": 4,
        "optimizer.lr": 0.01,
        "sampling.max_new_tokens": 3,
        "eval.episodes": 14,
        "eval.every": 0,
        "log.progress": False,
        "log.curve": False,
    }
