#!/bin/bash
# Completes spate's commands and flags from its own help, and anything else as a file.
_spate() {
  local program=$1 word=$2 choices
  if ((COMP_CWORD == 1)); then
    choices=$("$program" --help 2>/dev/null | sed -n 's/^  \([a-z]*\) .*/\1/p')
  elif [[ $word == -* ]]; then
    choices=$("$program" "${COMP_WORDS[1]}" --help 2>/dev/null |
      sed -n 's/^  \(-.,\)\?\(--[a-z-]*\).*/\2/p')
  else
    return
  fi
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}
complete -o default -F _spate spate
