/* forward NET INPUT OUTPUTS THREADS: runs one float input, twice, and writes all the outputs. */
#include <stdio.h>
#include <stdlib.h>

#include "convloom_network.h"

static void check(const char *wrong) {
    if (wrong) puts(wrong), exit(1);
}

int main(int count, char **words) {
    const convloom_options options = {0, 0, atoi(words[4])};
    FILE *source = fopen(words[2], "rb"), *sink = fopen(words[3], "wb");
    convloom_network *network;
    const convloom_about *about;
    float *input;
    check(convloom_network_open(&network, words[1], &options));
    about = convloom_network_about(network);
    input = malloc(about->inputs->count * sizeof *input);
    if (!fread(input, sizeof *input, about->inputs->count, source)) return 1;
    for (int frame = 0; frame < 2; ++frame) check(convloom_forward(network, (const float *const *)&input));
    for (uint32_t at = 0; at < about->output_count; ++at) {
        convloom_tensor output;
        check(convloom_output(network, at, &output));
        fwrite(output.values, sizeof(float), output.count, sink);
    }
    convloom_network_close(network);
    free(input);
    return fclose(source) || fclose(sink);
}
