#include "cli.h"

int command_bench(int argc, char **argv) { die("bench is not written yet"); }
