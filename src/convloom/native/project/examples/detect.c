/* Prints the boxes in an image: detect-c NET.network IMAGE.ppm */
#include <convloom_network.h>
#include <stdio.h>

#include "../tools/ppm.h"

int main(int count, char **words) {
    convloom_network *network = NULL;
    convloom_image image = {0};
    convloom_results results = {0};
    const char *wrong =
        count == 3 ? ppm_read(words[2], &image) : "usage: detect-c NET.network IMAGE.ppm";
    if (!wrong) wrong = convloom_network_open(&network, words[1], NULL);
    if (!wrong) wrong = convloom_attach_linux(network);
    if (!wrong) wrong = convloom_predict(network, &image, NULL, &results);
    if (wrong) fprintf(stderr, "%s\n", wrong);
    for (uint32_t at = 0; at < results.count; ++at) {
        const convloom_found *box = &results.found[at];
        printf("%s %.2f %.0f %.0f %.0f %.0f\n", box->label, box->score, box->xyxy[0], box->xyxy[1],
               box->xyxy[2], box->xyxy[3]);
    }
    ppm_free(&image);
    convloom_network_close(network);
    return wrong ? 2 : 0;
}
