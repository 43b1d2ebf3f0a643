#include "cli/commands.h"

int main(int argc, char** argv) { return tw::cli::command_main(argc, argv); }
