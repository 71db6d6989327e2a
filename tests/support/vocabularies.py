"""Tiny tokenizers, one for each way of storing one. Each function saves its files into a folder."""

import base64
import io
import json

import sentencepiece
import tokenizers

from convert.text.tokenizer.bpe import QWEN_SPLIT
from tests.support.models import END

CORPUS = ["Every effort moves you forward, one small step at a time.", "It's 12345 steps; héllo  world!"] * 9
ROOM = 400  # A vocabulary that holds any of them.


def trained_bpe(*special):
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(CORPUS, vocab_size=300, special_tokens=list(special), show_progress=False)
    return tokenizer


def put_json(path, **content):
    path.write_text(json.dumps(content))


def definition(folder):
    trained_bpe(END).save(str(folder / "tokenizer.json"))


def qwens_definition(folder):
    tokenizer = tokenizers.Tokenizer.from_str(trained_bpe(END).to_str())
    split = tokenizers.pre_tokenizers.Split(tokenizers.Regex(QWEN_SPLIT), "isolated")
    letters = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Sequence([split, letters])
    tokenizer.save(str(folder / "tokenizer.json"))


def merges(folder):
    trained_bpe(END).save_model(str(folder))


def word_pieces(folder):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "every", "effort", "move", "##s", "hello", "一", ","]
    (folder / "vocab.txt").write_text("\n".join(words + [f"w{n}" for n in range(300)]) + "\n", "utf-8")


def pieces(folder, name="tokenizer.model", **options):
    model = io.BytesIO()
    options = {"model_type": "bpe", "byte_fallback": True, "vocab_size": 320, "hard_vocab_limit": False} | options
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS), model_writer=model, minloglevel=2, **options
    )
    (folder / name).write_bytes(model.getvalue())


def llamas_pieces(folder, **options):
    pieces(folder, normalization_rule_name="identity", remove_extra_whitespaces=False, **options)
    put_json(folder / "tokenizer_config.json", tokenizer_class="LlamaTokenizer", add_bos_token=True)


def gemmas_pieces(folder):
    symbols = ["<end_of_turn>", "\n", "\n\n", "\n\n\n", "▁▁", "▁▁▁", "▁▁▁▁"]
    names = {"bos_piece": "<bos>", "eos_piece": "<eos>", "pad_id": 3}
    llamas_pieces(folder, add_dummy_prefix=False, user_defined_symbols=symbols, vocab_size=330, **names)
    put_json(folder / "tokenizer_config.json", tokenizer_class="GemmaTokenizer", add_bos_token=True)


def ranks(folder, count=300):
    tokens = [bytes([byte]) for byte in range(256)] + [b"ve", b"ry", b"very", b" e", b"ff", b"or", b"ort", b"12", b"34"]
    tokens += [b"\xff" + number.to_bytes(3, "big") for number in range(count - len(tokens))]
    (folder / "tokenizer.model").write_bytes(
        b"".join(b"%s %d\n" % (base64.b64encode(t), n) for n, t in enumerate(tokens))
    )


ROUTES = (definition, merges, word_pieces, pieces, ranks)
