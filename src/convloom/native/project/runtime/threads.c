#include "threads.h"

#ifdef CONVLOOM_THREADS
#include <pthread.h>

struct loom_pool {
    pthread_mutex_t lock;
    pthread_cond_t offered, left;
    pthread_t *threads;
    uint32_t started, numbered, working, round;
    int stopping;
    loom_work *work; /* Null once the caller has finished it. */
    void *argument;
};

static void *serve(void *argument) {
    loom_pool *const pool = argument;
    uint32_t number, round = 0;
    pthread_mutex_lock(&pool->lock);
    number = ++pool->numbered;
    while (!pool->stopping) {
        loom_work *const work = pool->work;
        if (!work || round == pool->round) {
            pthread_cond_wait(&pool->offered, &pool->lock);
            continue;
        }
        round = pool->round;
        ++pool->working;
        pthread_mutex_unlock(&pool->lock);
        work(pool->argument, number);
        pthread_mutex_lock(&pool->lock);
        if (!--pool->working) pthread_cond_signal(&pool->left);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

loom_pool *loom_start_pool(loom_reader *reader, uint32_t count) {
    loom_pool *const pool = count > 1 ? loom_allocate(reader, 1, sizeof *pool) : NULL;
    if (!pool || !(pool->threads = loom_allocate(reader, count, sizeof *pool->threads)))
        return NULL;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->offered, NULL);
    pthread_cond_init(&pool->left, NULL);
    for (; pool->started + 1 < count; ++pool->started) {
        if (pthread_create(pool->threads + pool->started, NULL, serve, pool)) {
            reader->wrong = "cannot start that many threads";
            break;
        }
    }
    return pool;
}

void loom_share(loom_pool *pool, loom_work *work, void *argument) {
    if (!pool) {
        work(argument, 0);
        return;
    }
    pthread_mutex_lock(&pool->lock);
    pool->work = work;
    pool->argument = argument;
    ++pool->round;
    pthread_cond_broadcast(&pool->offered);
    pthread_mutex_unlock(&pool->lock);
    work(argument, 0);
    pthread_mutex_lock(&pool->lock);
    pool->work = NULL;
    while (pool->working) pthread_cond_wait(&pool->left, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
}

void loom_stop_pool(loom_pool *pool) {
    if (!pool) return;
    pthread_mutex_lock(&pool->lock);
    pool->stopping = 1;
    pthread_cond_broadcast(&pool->offered);
    pthread_mutex_unlock(&pool->lock);
    while (pool->started) pthread_join(pool->threads[--pool->started], NULL);
    pthread_cond_destroy(&pool->left);
    pthread_cond_destroy(&pool->offered);
    pthread_mutex_destroy(&pool->lock);
}

#else

loom_pool *loom_start_pool(loom_reader *reader, uint32_t count) {
    if (count > 1 && !reader->wrong) reader->wrong = "the library was built without threads";
    return NULL;
}

void loom_share(loom_pool *pool, loom_work *work, void *argument) {
    (void)pool;
    work(argument, 0);
}

void loom_stop_pool(loom_pool *pool) { (void)pool; }

#endif
