/* Prints results as `convloom run --json` does. */
#ifndef JSON_H
#define JSON_H

#include "convloom_network.h"

void json_text(const char *text);

/* The members of one image's object, after its `input`. Returns null, or what is wrong. */
const char *json_results(convloom_network *network, const convloom_results *results);

#endif
