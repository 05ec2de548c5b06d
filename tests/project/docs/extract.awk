# Writes the ```cpp blocks of Markdown files into the folder `out`, and prints how many it met.
#
# A block whose first line is "// NAME.hpp" becomes that header. One with main() becomes N/app.cpp,
# and an ```output block after it N/output. The others share fragments.cpp, in a namespace each, with
# their includes moved to the top. There, #line makes the compiler's errors point into the page.

BEGIN { prelude = "#include <lend/lend.hpp>\nusing namespace std::chrono_literals;\n" }

function write(file, text) {
    printf "%s", text > (out "/" file)
    close(out "/" file)
}

function finish_block() {
    if (is_output) return write(program "/output", whole)
    blocks++
    if (header != "") {
        write(header, whole)
    } else if (has_main) {
        program = blocks
        system("mkdir '" out "/" program "'")
        write(program "/app.cpp", (includes == "" ? prelude : "") whole)
        write(program "/place", opened)
    } else {
        all_includes = all_includes includes
        fragments = fragments "namespace block_" blocks " {\n" place body "}\n"
    }
}

inside && FNR == 1 { exit }

inside && /^[ \t]*```/ { inside = 0; finish_block(); next }

inside {
    if (whole == "" && $0 ~ /^\/\/ [a-z_]+\.hpp$/) header = $2
    whole = whole $0 "\n"
    if ($0 ~ /^[ \t]*#include/) {
        includes = includes "#line " FNR " \"" FILENAME "\"\n" $0 "\n"
        body = body "\n"
    } else {
        body = body $0 "\n"
    }
    if ($0 ~ /^[ \t]*int main\(/) has_main = 1
    next
}

/^[ \t]*```[ \t]*(cpp|c\+\+|output)[ \t\r]*$/ {
    inside = 1
    is_output = /output/
    has_main = 0
    whole = body = includes = header = ""
    opened = FILENAME ":" FNR
    place = "#line " (FNR + 1) " \"" FILENAME "\"\n"
}

END {
    if (inside) {
        print opened ": this block is never closed" > "/dev/stderr"
        exit 1
    }
    write("fragments.cpp", prelude all_includes fragments)
    print blocks + 0
}
