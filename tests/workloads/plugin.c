// A library whose one hot function is named by -DNAME, with a frame of -DFRAME bytes.
#include "common.h"

#ifndef NAME
#define NAME in_plugin
#define FRAME 64
#endif

APART static void NAME(double seconds) {
    volatile char frame[FRAME];
    frame[0] = 0;
    burn(seconds + frame[0]);
}

APART void run(double seconds) { NAME(seconds); }
