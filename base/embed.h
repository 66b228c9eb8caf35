/* Files of other kinds, built into the program. List each in CMakeLists.txt too, for rebuilds. */
#ifndef VS_BASE_EMBED_H
#define VS_BASE_EMBED_H

/* Defines `name` as the file's text, ended by NUL. The path is from the project's root. */
#define VS_EMBED(name, path)                                                                       \
  __asm__(".pushsection .rodata\n" #name ":\n.incbin \"" path "\"\n.byte 0\n.popsection");         \
  extern const char(name)[] __attribute__((visibility("hidden")))

#endif
