# A seed has the same trace in a process of its own, traced or not, as after other seeds. No two
# seeds have the same trace.
cmake_minimum_required(VERSION 3.25)

function(trace_hash result)
  execute_process(COMMAND ${SIMULATOR} ${ARGN} OUTPUT_VARIABLE output ERROR_QUIET
                  COMMAND_ERROR_IS_FATAL ANY)
  if(NOT output MATCHES "the last trace is ([0-9a-f]+)")
    message(FATAL_ERROR "no trace hash in: ${output}")
  endif()
  set(${result} ${CMAKE_MATCH_1} PARENT_SCOPE)
endfunction()

foreach(seed RANGE 2 7)
  math(EXPR before "${seed} - 1")
  trace_hash(alone --seed ${seed} --trace)
  trace_hash(after_another --seeds ${before}..${seed})
  if(NOT alone STREQUAL after_another)
    message(FATAL_ERROR "seed ${seed} gave the traces ${alone} and ${after_another}")
  elseif(alone IN_LIST seen)
    message(FATAL_ERROR "seed ${seed} has the trace of an earlier one")
  endif()
  list(APPEND seen ${alone})
endforeach()
