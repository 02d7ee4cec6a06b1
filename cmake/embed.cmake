# Writes OUTPUT, a C file that holds every file in ASSETS. See server/base/asset.h.

list(SORT ASSETS)
set(arrays "")
set(entries "")
foreach(path IN LISTS ASSETS)
  string(MAKE_C_IDENTIFIER ${path} name)
  file(READ ${path} hex HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${hex}")
  string(APPEND arrays "static const unsigned char ${name}[] = {${bytes}0};\n")
  string(APPEND entries "    {\"${path}\", (const char *)${name}},\n")
endforeach()
file(WRITE ${OUTPUT}
     "#include \"base/asset.h\"\n${arrays}const struct asset assets[] = {\n${entries}    {0}};\n")
