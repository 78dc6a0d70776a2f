#include "cli.h"

int command_check(int argc, char **argv) { die("check is not written yet"); }
