// What the program that started this process says about it, in environment variables.
#pragma once

namespace tenon {

/// -1 if the variable is not set.
long launcher_number(const char* variable);

/// For a process that MPICH takes to be alone. That is what it does, without a word, under a
/// launcher whose protocol it does not speak.
void require_started_alone();

}  // namespace tenon
