"""`mlcll guess` against a real llama.cpp server, with a small model that is converted here."""

import json
import shutil
import socket
import subprocess
import time
from pathlib import Path

import httpx
import pandas
import pytest
from helpers import EXAMPLES

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama.cpp")]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def write_gguf(folder, path):
    import gguf
    from safetensors.torch import load_file

    def read(name):
        return json.loads((folder / f"{name}.json").read_bytes())

    config, tokeniser = read("config"), read("tokenizer")
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    vocabulary = sorted(tokeniser["model"]["vocab"], key=tokeniser["model"]["vocab"].get)
    special = {token["content"] for token in tokeniser["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(vocabulary)
    writer.add_token_types([gguf.TokenType["CONTROL" if token in special else "NORMAL"] for token in vocabulary])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in load_file(folder / "model.safetensors").items():
        if n_heads := heads.get(name.split(".")[-2]):  # llama.cpp rotates neighbours, and transformers halves
            weights = weights.unflatten(0, (n_heads, 2, -1)).transpose(1, 2).flatten(0, 2)
        weights = weights.half() if weights.ndim == 2 else weights.float()
        writer.add_tensor(names.get_name(name, [".weight"]), weights.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture
def url(tmp_path):
    from huggingface_hub import hf_hub_download

    files = "config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"
    write_gguf([Path(hf_hub_download(MODEL, name)) for name in files][0].parent, tmp_path / "model.gguf")  # noqa: RUF015
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["llama-server", "-m", tmp_path / "model.gguf", "--port", str(port), "-c", "2048", "-t", "1", "-np", "1"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            client = httpx.Client(transport=httpx.HTTPTransport(retries=8))
            while client.get(f"http://127.0.0.1:{port}/health").status_code != 200:
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


def test_every_reply_is_used_and_a_cut_one_is_asked_for_again(cli, url, tmp_path):
    table = EXAMPLES / "tickets.csv", "--id", "ticket", "--ignore", "not_about"
    model = "--llm-url", url, "--llm-model", MODEL, "--label-file", EXAMPLES / "ticket_labels.csv"
    command = "guess", *table, *model, "--count", 6, "--out", tmp_path / "guesses.csv"
    status, _, error = cli(*command, "--max-tokens", 2)
    assert (status, "raise --max-tokens" in error) == (2, True)
    status, out, _ = cli(*command)
    assert (status, out.splitlines()[0]) == (0, "6 rows were guessed.")
    assert len(pandas.read_csv(tmp_path / "guesses.csv").query("answer != 'skip'")) == 6 * 4
    assert "Sending 0 rows" in cli(*command)[2]


def test_a_real_model_names_the_drafted_topics(cli, url, tmp_path):
    table = EXAMPLES / "tickets.csv", "--id", "ticket", "--ignore", "not_about", "--count", 2
    assert cli("topics", *table, "--out", tmp_path / "words.csv")[0] == 0
    assert cli("topics", *table, "--llm-url", url, "--llm-model", MODEL, "--out", tmp_path / "named.csv")[0] == 0
    words, named = (pandas.read_csv(tmp_path / f"{name}.csv") for name in ("words", "named"))
    assert named["size"].equals(words["size"])
    assert (named.description != words.description).any()
