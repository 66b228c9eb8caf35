# Writes the man page OUTPUT from the help of PROGRAM.
function(append_help heading)
  execute_process(COMMAND ${PROGRAM} help ${ARGN} OUTPUT_VARIABLE text RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "${PROGRAM} does not run")
  endif()
  set(help "${text}" PARENT_SCOPE)
  string(REPLACE "\\" "\\e" text "${text}")
  string(REPLACE "-" "\\-" text "${text}")
  string(REGEX REPLACE "\n([.'])" "\n\\\\&\\1" text "${text}")
  file(APPEND ${OUTPUT} "${heading}\n.nf\n${text}.fi\n")
endfunction()

file(WRITE ${OUTPUT} ".TH VRAMSCOPE 1 \"\" \"vramscope ${VERSION}\"\n.SH NAME\n"
                     "vramscope \\- GPU memory telemetry for a whole cluster\n")
append_help(".SH SYNOPSIS")
string(REGEX MATCHALL "\n  [a-z-]+" commands "${help}")
file(APPEND ${OUTPUT} ".SH COMMANDS\n")
foreach(command ${commands})
  string(STRIP ${command} command)
  append_help(".SS ${command}" ${command})
endforeach()
file(APPEND ${OUTPUT} ".SH EXIT STATUS\n0 for success, 1 for a failure and 2 for bad usage. run exits as its job did.\n"
                      ".SH SEE ALSO\nThe manual, in share/doc/vramscope.\n")
