// The tokenizer turns a prompt into the model's input, as gpt_cli/data/tokenizer.py does. No other
// script knows where the end token of a list and the token of a category go.

class Tokenizer {
  constructor({ vocabulary, mark: endToken, opening, blockSize, bannedIds }) {
    Object.assign(this, { vocabulary, endToken, opening, blockSize, bannedIds });
    this.isList = Boolean(endToken);
    this.ids = new Map(vocabulary.map((character, id) => [character, id]));
  }

  canWrite(character) {
    return this.ids.has(character) && !this.bannedIds.includes(this.ids.get(character));
  }

  // Returns the ids from which a sample continues the prompt.
  encodeWindow(prompt, category) {
    const text = prompt ? (this.endToken ?? "") + prompt : this.opening;
    const ids = [...text].map((character) => this.ids.get(character));
    return this.keepLast(ids, category ? this.blockSize - 1 : this.blockSize, category);
  }

  // Returns a window with the last `count` of these ids, after the token of any category.
  keepLast(ids, count, category) {
    const kept = ids.slice(Math.max(ids.length - count, 0));
    return category ? [category.id, ...kept] : kept;
  }
}

