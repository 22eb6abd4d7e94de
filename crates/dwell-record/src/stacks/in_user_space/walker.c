// The kernel's walker, as a program. It reads chunks and stacks as words, and prints a line for each
// stack: how it ended, whether an earlier trail held for it, whether that trail's id was right, and
// the frames.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "integers.h"

#include "arch.h"
#include "shared.h"

static long bpf_probe_read_user(void *to, u32 length, const void *from);

#define bpf_loop(count, callback, context, flags) \
    for (u64 turn = 0, turns = (count); turn < turns && !callback(turn, context); turn++)

#include "walk.h"

static struct loaded {
    struct chunk_key key;
    struct chunk chunk;
} *chunks;
static struct mapping mappings[1024];
static u64 chunk_count, mapping_count, stack_address, stack_length;
static char stack[1 << 16];

static void take(void *to, size_t length) {
    if (fread(to, 1, length, stdin) != length) exit(!feof(stdin));
}

static u64 take_word(void) {
    u64 word;
    take(&word, sizeof word);
    return word;
}

// A copy begins and ends in the middle of a page. The rest of those pages reads as zeroes.
static long bpf_probe_read_user(void *to, u32 length, const void *from) {
    u64 start = (u64)from, end = start + length, copy_end = stack_address + stack_length;
    if (start < (stack_address & -STACK_PAGE) || end > ((copy_end + STACK_PAGE - 1) & -STACK_PAGE) || end < start) return -1;
    for (u64 at = start; at < end; at++) ((char *)to)[at - start] = at - stack_address < stack_length ? stack[at - stack_address] : 0;
    return 0;
}

static bool find_mapping(struct walker *walker, u64 address) {
    for (u64 i = 0; i < mapping_count; i++)
        if (address >= mappings[i].start && address < mappings[i].end) return walker->mapping = mappings[i], true;
    return false;
}

static bool find_loaded_rule(struct walker *walker, u64 offset) {
    struct chunk_key key = {walker->mapping.binary, offset / CHUNK_BYTES};
    for (u64 i = 0; i < chunk_count; i++)
        if (!memcmp(&chunks[i].key, &key, sizeof key)) return walker->last_rule = rule_in(&chunks[i].chunk, offset), true;
    return false;
}

static long visit_runtime_frame(struct walker *walker, u64 depth) {
    return VISIT_NATIVE;
}

static struct rule generated_rule(struct walker *walker) {
    return (struct rule){.kind = RULE_FRAME_POINTER};
}

int step_across_go_stacks(struct walker *walker) {
    return end_walk(walker, END_FAILED);
}

int main(void) {
    static struct walker walker = {.max_frames = MAX_SAMPLE_FRAMES};
    static struct trail trails[4096];
    chunk_count = take_word();
    chunks = calloc(chunk_count, sizeof *chunks);
    take(chunks, chunk_count * sizeof *chunks);
    for (;;) {
        u64 space = take_word(), pc = take_word();
        stack_address = walker.top_sp = take_word();
        walker.top_fp = take_word();
        mapping_count = take_word();
        for (u64 i = 0; i < mapping_count; i++) {
            u64 words[4];
            take(words, sizeof words);
            mappings[i] = (struct mapping){.start = words[0], .end = words[1], .bias = words[2], .binary = words[3]};
        }
        stack_length = take_word();
        take(stack, stack_length);

        // Unlike the kernel, this tries a trail on stacks of any depth, to give it more ways to be wrong.
        u64 tag = mix(mix(space) ^ pc);
        struct trail *trail = &trails[tag >> 52];
        bool holds = trail->tag == tag && trail_holds(&walker, trail);
        walk_stack(&walker, pc, space);
        struct stack_header *walked = &walker.sample.user;
        printf("%d %d %d", walked->end, holds, trail->id == walked->id);
        for (u32 i = 0; i < walked->frames; i++) printf(" %llu", walker.frames[i]);
        printf("\n");
        if (walked->end != END_COMPLETE || walker.trail.span_count > MAX_SPANS) continue;
        *trail = walker.trail;
        trail->tag = tag;
        trail->id = walked->id;
        trail->fp = walker.top_fp - walker.top_sp;
    }
}
