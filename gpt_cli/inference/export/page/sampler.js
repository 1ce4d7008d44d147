// Sampling from step.onnx, one character at a time. It places and restarts the window as
// gpt_cli/inference/sampling/sampler.py does, so that greedy text is the same in both.

class Sampler {
  constructor(ort, session, facts) {
    Object.assign(this, { ort, session, facts });
    this.tokenizer = new Tokenizer(facts);
  }

  // Yields the characters of one sample without end, and "" while it reads the window.
  async *characters(prompt, category, temperature) {
    const { tokenizer } = this;
    const { blockSize } = this.facts;
    let window = tokenizer.encodeWindow(prompt, category);
    let cache = this.emptyCache();
    let cached = 0;

    while (true) {
      const logits = await this.step(window[cached], cache);
      cached += 1;
      if (cached < window.length) {
        yield "";
        continue;
      }
      for (const id of tokenizer.bannedIds) logits[id] = -Infinity;
      const id = sample(logits, temperature);
      yield tokenizer.vocabulary[id];

      if (window.length === blockSize) { // A full window restarts from its newest quarter.
        window = tokenizer.keepLast(window, Math.floor(blockSize / 4), category);
        cache = this.emptyCache();
        cached = 0;
      }
      window.push(id);
    }
  }

  // Runs the model on one id, updates the cache, and returns the logits.
  async step(id, cache) {
    const input = new this.ort.Tensor("int64", [id], [1, 1]);
    const outputs = await this.session.run({ input_ids: input, ...cache });
    for (const name in cache) {
      // This frees the old buffer at once, which is twice as fast as waiting for garbage collection.
      cache[name].data.buffer.transfer?.(0);
      cache[name] = outputs[name.replace("past", "present")];
    }
    return outputs.logits.data;
  }

  emptyCache() {
    const cache = {};
    for (const { name, type, shape } of this.session.inputMetadata.slice(1)) {
      const sizes = shape.map((size) => (size === "past_length" ? 0 : size));
      const zeros = Array(sizes.reduce((product, size) => product * size)).fill(0);
      cache[name] = new this.ort.Tensor(type, zeros, sizes);
    }
    return cache;
  }

  // Returns the category with this index, or for null a random one, by the categories' sizes.
  chooseCategory(index) {
    const { categories } = this.facts;
    return categories[index ?? multinomial(categories.map((each) => each.size))];
  }
}

function sample(logits, temperature) {
  const highest = logits.reduce((a, b) => Math.max(a, b));
  if (temperature === 0) return logits.indexOf(highest);
  return multinomial(logits.map((logit) => Math.exp((logit - highest) / temperature)));
}

// Returns a random index, with a probability in proportion to its weight.
function multinomial(weights) {
  const target = Math.random() * weights.reduce((sum, weight) => sum + weight, 0);
  let total = 0;
  return weights.findIndex((weight) => (total += weight) > target);
}

