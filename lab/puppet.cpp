// Preloaded into llama-server, this library makes the model say what a script decides. See puppet.py.
//
// It follows the tokens that each sequence reads. When the server is about to sample, it raises the logit of
// the script's next token. The script is asked again whenever the server reads any other token than that one.
// Since the model's own opinion is not needed, its layers are never computed.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "llama.h"

// Declares `real`, the function of llama.cpp that the enclosing one replaces.
#define REAL(name) static auto real = (decltype(&name))dlsym(RTLD_NEXT, #name)

using Tokens = std::vector<llama_token>;

struct Sequence {
    Tokens read;
    std::deque<llama_token> to_say;
    bool has_script = false;
    bool has_sampled = false;  // This is true once the token that follows `read` has been counted.
};

static std::map<llama_seq_id, Sequence> sequences;
static std::map<int, llama_seq_id> sequence_of_row;
static std::map<const void *, Tokens> saved;  // The prompts in the server's RAM cache, by their buffer.

static std::string text_of(const llama_vocab *vocab, const Tokens &tokens) {
    // Given no buffer, the function returns the size that it needs, negated.
    std::string text(-llama_detokenize(vocab, tokens.data(), tokens.size(), nullptr, 0, false, true), 0);
    text.resize(llama_detokenize(vocab, tokens.data(), tokens.size(), text.data(), text.size(), false, true));
    return text;
}

static std::deque<llama_token> tokens_of(const llama_vocab *vocab, const std::string &text) {
    Tokens tokens(text.size());
    tokens.resize(llama_tokenize(vocab, text.data(), text.size(), tokens.data(), tokens.size(), false, true));
    return {tokens.begin(), tokens.end()};
}

static std::string ask_script(const std::string &prompt) {
    sockaddr_un address{AF_UNIX, {}};
    strncpy(address.sun_path, getenv("PUPPET_SOCKET"), sizeof address.sun_path - 1);
    int link = socket(AF_UNIX, SOCK_STREAM, 0);
    if (connect(link, (sockaddr *)&address, sizeof address)) abort();
    if (write(link, prompt.data(), prompt.size()) != ssize_t(prompt.size())) abort();
    shutdown(link, SHUT_WR);
    std::string reply;
    char block[1 << 16];
    for (ssize_t size; (size = read(link, block, sizeof block)) > 0;) reply.append(block, size);
    close(link);
    return reply;
}

static void count_token() {
    static int file = open(getenv("PUPPET_COUNTER"), O_WRONLY);
    static uint64_t written = 0;
    written++;
    if (pwrite(file, &written, sizeof written, 0) < 0) abort();
}

ggml_status ggml_backend_sched_graph_compute_async(ggml_backend_sched_t, ggml_cgraph *) {
    return GGML_STATUS_SUCCESS;
}

int32_t llama_decode(llama_context *context, llama_batch batch) {
    REAL(llama_decode);
    int32_t status = real(context, batch);
    for (int row = 0; status == 0 && batch.pos && batch.token && row < batch.n_tokens; row++) {
        Sequence &sequence = sequences[sequence_of_row[row] = batch.seq_id[row][0]];
        sequence.has_script = !sequence.to_say.empty() && sequence.to_say.front() == batch.token[row] &&
                              sequence.read.size() == size_t(batch.pos[row]);
        if (sequence.has_script) sequence.to_say.pop_front();
        else sequence.to_say.clear();
        sequence.has_sampled = false;
        sequence.read.resize(batch.pos[row]);
        sequence.read.push_back(batch.token[row]);
    }
    return status;
}

float *llama_get_logits_ith(llama_context *context, int32_t row) {
    REAL(llama_get_logits_ith);
    float *logits = real(context, row);
    if (!logits || !sequence_of_row.count(row)) return logits;
    const llama_vocab *vocab = llama_model_get_vocab(llama_get_model(context));
    Sequence &sequence = sequences[sequence_of_row[row]];
    if (!sequence.has_script) sequence.to_say = tokens_of(vocab, ask_script(text_of(vocab, sequence.read)));
    if (!sequence.has_sampled) count_token();
    sequence.has_script = sequence.has_sampled = true;
    std::fill_n(logits, llama_vocab_n_tokens(vocab), 0.0f);
    // Where a grammar forbids the script's token, the model would rather write plain words than odd bytes.
    static const auto plain_words = tokens_of(vocab, " between number people should system through water");
    for (llama_token word : plain_words) logits[word] = 40;
    logits[sequence.to_say.empty() ? llama_vocab_eos(vocab) : sequence.to_say.front()] = 1000;
    return logits;
}

size_t llama_state_seq_get_data_ext(llama_context *context, uint8_t *to, size_t size, llama_seq_id id,
                                    llama_state_seq_flags flags) {
    REAL(llama_state_seq_get_data_ext);
    saved[to] = sequences[id].read;
    return real(context, to, size, id, flags);
}

size_t llama_state_seq_set_data_ext(llama_context *context, const uint8_t *from, size_t size, llama_seq_id id,
                                    llama_state_seq_flags flags) {
    REAL(llama_state_seq_set_data_ext);
    if (!flags) sequences[id] = {saved[from], {}};  // With flags, it is only a checkpoint of the same prompt.
    return real(context, from, size, id, flags);
}
