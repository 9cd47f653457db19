// Sorts rows of up to TILE elements, one for each thread. To merge two runs, each finds its rank in the other.
SHARED Word runs[THREADS];
u64 row = block * (THREADS / TILE) + thread / TILE;
u32 position = thread % TILE, rank = position, base = thread - position;
bool exists = row < rows && position < LENGTH;
Word own = exists ? keys[row * LENGTH + position] : 0;
own = order_of(own);
for (u32 run = 1; run < TILE; run *= 2) {
    if (exists) runs[base + rank] = own;
    SHARED_BARRIER;
    u32 other = (rank ^ run) & ~(run - 1), low = 0;
    u32 high = !exists || other >= LENGTH ? 0 : LENGTH - other < run ? LENGTH - other : run;
    while (low < high) {
        u32 middle = (low + high) / 2;
        Word rival = runs[base + other + middle];
        bool goes_before = rival == own ? (rank & run) != 0 : rival < own;
        low = goes_before ? middle + 1 : low;
        high = goes_before ? high : middle;
    }
    rank = (rank & ~run) + low;
    SHARED_BARRIER;
}
if (exists && rank < KEEP) copy_sorted(row * KEEP + rank, position);
