// A rank that calls `_exit(0)` runs no exit handler. `mpiexec` sees its socket close, kills the
// other ranks without a word, and reports that the job has succeeded. Only another process can
// prevent that.
#pragma once

namespace tenon {

/// A small process that keeps this rank's socket to `mpiexec` open. If the rank exits with 0 before
/// it has dismissed the watch, the watch prints why the job ends, and aborts it.
class ExitWatch {
 public:
  /// It does nothing under a launcher that gives its ranks no such socket.
  explicit ExitWatch(int rank);

  void dismiss() const;

 private:
  /// The watch sees this socket close when the rank exits.
  int lifeline_ = -1;
};

}  // namespace tenon
