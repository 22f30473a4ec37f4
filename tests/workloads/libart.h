// What the stand-in for ART offers.
#pragma once
#define _GNU_SOURCE
#include "common.h"

typedef void (*native)(void);
typedef void (*compiled)(native);

// Calls `callee` from a frame that is interpreting the bytecode at `dex_pc`.
void ExecuteNterpImpl(const void *dex_pc, native callee);
// Makes a method that calls its argument, in the place of the method before.
compiled compile(const char *name, uint8_t frame_bytes, int compress);
void publish_dex(const void *file, size_t size);
void make_jit_list_cyclic(void);
