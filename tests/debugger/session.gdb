run
frame function main
echo BEGIN\n
print matrix
print view
print leaf
print others
print large
print pending
kiln-values pending
print quantized
kiln-values quantized
print shape
echo END\n
kill
