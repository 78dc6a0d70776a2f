#include "cli.h"

int command_topk(int argc, char **argv) { die("topk is not written yet"); }
