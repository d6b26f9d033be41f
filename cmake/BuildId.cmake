# Run as a script. Writes OUTPUT, which defines a digest of LLVM's version and of the sources under
# ROOT, so that the compile cache never serves what another build of Tenon made.
file(GLOB_RECURSE sources ${ROOT}/src/* ${ROOT}/include/*)
set(digest ${LLVM_VERSION})
foreach(source ${sources})
  file(SHA256 ${source} part)
  string(SHA256 digest "${digest}${part}")
endforeach()
file(WRITE ${OUTPUT} "namespace tenon { const char* build_id() { return \"${digest}\"; } }\n")
