# Usage: cmake -Dpages=PAGE;... -P CheckLinks.cmake
#
# Fails unless each relative link leads to a file, and each anchor to a heading of that file.
cmake_minimum_required(VERSION 3.22)

foreach(page IN LISTS pages)
  cmake_path(GET page PARENT_PATH folder)
  file(READ ${page} text)
  string(REGEX REPLACE "`[^`]*`" "" text "${text}")
  string(REPLACE "](" "@link(" text "${text}")  # An unpaired bracket would join the items of a list.
  string(REGEX MATCHALL "@link\\([^): ]+\\)" links "${text}")

  foreach(link IN LISTS links)
    string(REGEX MATCH "\\((([^#]*)#?(.*))\\)" link "${link}")
    set(link "${CMAKE_MATCH_1}")
    set(target "${folder}/${CMAKE_MATCH_2}")
    set(anchor "${CMAKE_MATCH_3}")
    if(link MATCHES "^#")
      set(target ${page})
    endif()

    if(NOT EXISTS ${target})
      message(SEND_ERROR "${page}: ${link}: there is no such file")
    elseif(NOT anchor STREQUAL "")
      # GitHub's anchor is the heading in lower case, without punctuation, and with hyphens for spaces.
      file(READ ${target} headings)
      string(TOLOWER "\n${headings}\n" headings)
      string(REGEX REPLACE "[^-a-z0-9_ #\n]" "" headings "${headings}")
      string(REPLACE " " "-" headings "${headings}")
      if(NOT headings MATCHES "\n#+-${anchor}\n")
        message(SEND_ERROR "${page}: ${link}: there is no such heading")
      endif()
    endif()
  endforeach()
endforeach()
