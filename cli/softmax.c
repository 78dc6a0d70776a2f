#include "cli.h"

int command_softmax(int argc, char **argv) { die("softmax is not written yet"); }
